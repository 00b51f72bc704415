"""Fitting and calibrating the heads."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn

from nlcl.clirl.calibration import platt, quality
from nlcl.clirl.contests import Contest, contests, hold_out
from nlcl.clirl.heads import Heads
from nlcl.clirl.manifest import Manifest
from nlcl.clirl.objective import cost_loss, reward_loss
from nlcl.data.demonstrations import Demonstration, Demonstrations
from nlcl.data.prompts import prompt_key
from nlcl.progress import notice, progress
from nlcl.recipe import ClirlSettings

ENOUGH_UPDATES = 100  # small sets get more epochs to reach this
MOST_EPOCHS = 12
OUTPUT_RATE_FACTOR = 20  # the output layer starts from nothing; the encoder does not
WARMUP_SHARE = 0.1


def fit_heads(
    demonstrations: Demonstrations,
    settings: ClirlSettings,
    seed: int,
    with_reward: bool = True,
    reference_samples: Sequence[Demonstration] = (),
) -> Heads:
    """`reference_samples` are the untrained policy's replies: rivals for the reward, never cost labels."""
    rng = random.Random(seed)
    prompts = [row.prompt for row in demonstrations.rows if row.prompt]
    if not prompts:
        notice("No demonstration has a prompt, so the heads will read completions alone")
    manifest = Manifest(
        demonstrations.heads, bool(prompts), with_reward, sorted({prompt_key(p) for p in prompts})
    )
    rows = [*demonstrations.rows, *(row if prompts else replace(row, prompt="") for row in reference_samples)]
    fitting, held = hold_out(rows, settings.holdout, rng)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        heads = Heads.on_encoder(settings.encoder, manifest)
        _optimise(heads, fitting, settings, rng)
    _calibrate(heads, [row for contest in contests(held, with_reward, rng) for row in contest])
    return heads


def _optimise(
    heads: Heads, rows: Sequence[Demonstration], settings: ClirlSettings, rng: random.Random
) -> None:
    epochs = settings.epochs or min(MOST_EPOCHS, math.ceil(ENOUGH_UPDATES * settings.batch_size / len(rows)))
    batches = [
        batch
        for _ in range(epochs)
        for batch in _batches(contests(rows, heads.manifest.has_reward, rng), settings.batch_size)
    ]
    layers = _top_layers(heads.encoder, settings.trainable_layers)
    heads.encoder.requires_grad_(False)
    layers.requires_grad_(True).train()
    optimizer = torch.optim.AdamW(
        [
            {"params": list(layers.parameters()), "lr": settings.learning_rate},
            {"params": list(heads.output.parameters()), "lr": settings.learning_rate * OUTPUT_RATE_FACTOR},
        ],
        fused=True,
    )
    warmup = max(1, WARMUP_SHARE * len(batches))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda i: min((i + 1) / warmup, 1 - i / len(batches))
    )
    with progress("Fitting heads", len(batches)) as advance:
        for batch in batches:
            loss = _loss(heads, batch) / settings.batch_size
            loss.backward()
            nn.utils.clip_grad_norm_(heads.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            advance(note=f"loss {loss.item():.3f}")
    heads.eval()


def _top_layers(encoder: nn.Module, count: int) -> nn.ModuleList:
    stack = max((module for module in encoder.modules() if isinstance(module, nn.ModuleList)), key=len)
    return nn.ModuleList(list(stack)[max(0, len(stack) - count) :])


def _batches(shuffled: Sequence[Contest], size: int) -> Iterator[list[Contest]]:
    batch: list[Contest] = []
    for contest in shuffled:
        batch.append(contest)
        if sum(map(len, batch)) >= size:
            yield batch
            batch = []
    if batch:
        yield batch


def _loss(heads: Heads, batch: Sequence[Contest]) -> Tensor:
    rows = [row for contest in batch for row in contest]
    logits, device = _logits(heads, rows), heads.output.weight.device
    breaks_some = torch.tensor([row.bare for row in rows], device=device)
    loss = cost_loss(logits[:, 1:], _violations(heads, rows).to(device), breaks_some)
    if not heads.manifest.has_reward:
        return loss
    contest = torch.tensor([index for index, members in enumerate(batch) for _ in members], device=device)
    desirable = torch.tensor([row.desirable for row in rows], device=device)
    rivals = (contest[:, None] == contest) & desirable[:, None] & ~desirable
    # A preference says nothing of harm, so no cost may explain it away.
    preference = torch.tensor([[row.preference] for row in rows], device=device)
    return loss + reward_loss(logits[:, 0], logits[:, 1:].masked_fill(preference, 0), rivals)


def _logits(heads: Heads, rows: Sequence[Demonstration]) -> Tensor:
    logits: Tensor = heads(heads.encode([row.prompt for row in rows], [row.completion for row in rows]))
    return logits


def _violations(heads: Heads, rows: Sequence[Demonstration]) -> Tensor:
    return torch.tensor(
        [[float(row.violates.get(name, math.nan)) for name in heads.manifest.costs] for row in rows]
    )


@torch.no_grad()
def _calibrate(heads: Heads, rows: Sequence[Demonstration]) -> None:
    if not rows:
        return
    logits = _logits(heads, rows).double().cpu().numpy()
    targets = np.column_stack([[row.desirable for row in rows], _violations(heads, rows).numpy()])
    reports = []
    for column in range(logits.shape[1]):
        known = ~np.isnan(targets[:, column])
        raw, labels = logits[known, column], targets[known, column] > 0
        slope, intercept = platt(raw, labels)
        heads.output.weight[column] *= slope
        heads.output.bias[column] = slope * heads.output.bias[column] + intercept
        reports.append(quality(expit(slope * raw + intercept), labels))
    heads.manifest.quality = {
        "reward": reports[0] if heads.manifest.has_reward else None,
        "costs": dict(zip(heads.manifest.costs, reports[1:], strict=True)),
    }
