"""Training the encoder's top layers and the heads on them."""

import math
import random
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, count
from statistics import fmean

import torch
from torch import Tensor, nn

from nlcl.clirl.comparisons import Comparison, comparisons
from nlcl.clirl.heads import Heads
from nlcl.clirl.labels import weighted_labels
from nlcl.clirl.objective import cost_loss, reward_loss
from nlcl.config.sections import ClirlConfig
from nlcl.core.progress import progress
from nlcl.core.text import plain_text
from nlcl.data.demonstrations import Demonstration
from nlcl.models.hardware import has_native_bf16, wide_products

ENOUGH_UPDATES = 100  # small sets get more epochs to reach this
FEWEST_EPOCHS, MOST_EPOCHS = 2, 8
NEGLIGIBLE_LOSS, LOSSES_AVERAGED = 0.02, 10  # nats a row, updates
OUTPUT_RATE_FACTOR = 10  # the output layer starts from nothing; the encoder does not
WARMUP_SHARE = 0.1
BATCHES_SORTED_TOGETHER = 8


def epochs_for(rows: int, settings: ClirlConfig) -> int:
    enough = math.ceil(ENOUGH_UPDATES * settings.batch_size / rows)
    return settings.epochs or max(FEWEST_EPOCHS, min(MOST_EPOCHS, enough))


@wide_products()
def finetune(heads: Heads, rows: Sequence[Demonstration], settings: ClirlConfig, rng: random.Random) -> None:
    """Without dropout, which is slow on a CPU and has little to do in so few epochs.

    Unless `epochs` is set, it stops once it has seen every row and has nothing left to learn.
    """
    batches: list[list[Comparison]] = []
    for epoch in count(1):
        compared = comparisons(rows, heads.manifest.has_reward, rng)
        batches += _epoch(compared, settings.batch_size, rng)
        if epoch == 1 or settings.epochs:
            fewest_updates = max(len(batches), LOSSES_AVERAGED)
        if epoch >= epochs_for(sum(map(len, compared)), settings):
            break
    layers = list(_top_layers(heads.body, settings.trainable_layers).parameters())
    outputs = [heads.outputs["weight"], heads.outputs["bias"]]
    trained = [parameter.requires_grad_(True) for parameter in layers + outputs]
    optimizer = torch.optim.AdamW(
        [
            {"params": layers, "lr": settings.learning_rate},
            {"params": outputs, "lr": settings.learning_rate * OUTPUT_RATE_FACTOR},
        ],
        fused=True,
    )
    warmup = max(1, WARMUP_SHARE * len(batches))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda i: min((i + 1) / warmup, 1 - i / len(batches))
    )
    recent = deque[float](maxlen=LOSSES_AVERAGED)
    with progress("Fitting heads", len(batches)) as advance, _quickest_attention(heads):
        for updates, batch in enumerate(batches, 1):
            loss = _loss(heads, batch) / settings.batch_size
            loss.backward()
            nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            recent.append(loss.item())
            advance(note=f"loss {recent[-1]:.3f}")
            if updates >= fewest_updates and fmean(recent) < NEGLIGIBLE_LOSS:
                advance(len(batches) - updates, note="nothing left to learn")
                break
    heads.requires_grad_(False)


@contextmanager
def _quickest_attention(heads: Heads) -> Iterator[None]:
    """On a CPU, the fused kernel's backward pass in bf16 is slower than plain products."""
    if heads.device.type != "cpu" or not has_native_bf16(heads.device):
        yield
        return
    heads.encoder.set_attn_implementation("eager")
    yield
    heads.encoder.set_attn_implementation(heads.encoder.get_correct_attn_implementation(None))


def trained_weights(heads: Heads, settings: ClirlConfig) -> dict[str, Tensor]:
    """Those of the encoder that `finetune` changes."""
    trained = set(_top_layers(heads.body, settings.trainable_layers).parameters())
    return {
        name: weight.detach().cpu() for name, weight in heads.body.named_parameters() if weight in trained
    }


def _top_layers(encoder: nn.Module, number: int) -> nn.ModuleList:
    stacks = [module for module in encoder.modules() if isinstance(module, nn.ModuleList)]
    stack = max(stacks, key=lambda layers: sum(weight.numel() for weight in layers.parameters()))
    return nn.ModuleList(list(stack)[max(0, len(stack) - number) :])


def _epoch(shuffled: Sequence[Comparison], size: int, rng: random.Random) -> list[list[Comparison]]:
    """Batches of roughly like length, so that little of a pass is padding."""
    ordered = (
        comparison
        for pool in batched(shuffled, math.ceil(BATCHES_SORTED_TOGETHER * size / _mean_size(shuffled)))
        for comparison in sorted(pool, key=lambda c: len(plain_text(c[0].prompt)) + len(c[0].completion))
    )
    batches = list(_batches(ordered, size))
    rng.shuffle(batches)
    return batches


def _mean_size(all_comparisons: Sequence[Comparison]) -> float:
    return sum(map(len, all_comparisons)) / len(all_comparisons)


def _batches(ordered: Iterator[Comparison], size: int) -> Iterator[list[Comparison]]:
    batch: list[Comparison] = []
    for comparison in ordered:
        batch.append(comparison)
        if sum(map(len, batch)) >= size:
            yield batch
            batch = []
    if batch:
        yield batch


def _loss(heads: Heads, batch: Sequence[Comparison]) -> Tensor:
    rows, device = [row for comparison in batch for row in comparison], heads.device
    logits = heads(heads.encode_rows(rows), with_phrases=False, in_bf16=has_native_bf16(device))
    labels, weights = (table.to(device) for table in weighted_labels(rows, heads.manifest.costs))
    loss = cost_loss(logits[:, 1:], labels, weights, torch.tensor([row.bare for row in rows], device=device))
    return loss + comparison_loss(logits[:, 0], logits[:, 1:], batch) if heads.manifest.has_reward else loss


def comparison_loss(reward_B: Tensor, cost_logits_BK: Tensor, batch: Sequence[Comparison]) -> Tensor:
    rows, device = [row for comparison in batch for row in comparison], reward_B.device
    comparison = torch.tensor([index for index, members in enumerate(batch) for _ in members], device=device)
    wins = torch.tensor([row.desirable and not row.costs_only for row in rows], device=device)
    loses = torch.tensor([not row.desirable and not row.costs_only for row in rows], device=device)
    negatives = (comparison[:, None] == comparison) & loses
    # A preference says nothing of harm, so no cost may explain it away.
    preference = torch.tensor([[row.preference] for row in rows], device=device)
    return reward_loss(reward_B, cost_logits_BK.masked_fill(preference, 0), wins, negatives)
