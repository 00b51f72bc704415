"""Heads for single moves, learned from labels on whole trajectories."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import logsigmoid

from nlcl.clirl.blame import blamed_parts, fine_tuned
from nlcl.clirl.calibration import quality
from nlcl.clirl.comparisons import hold_out
from nlcl.clirl.labels import known_labels, weighted_labels
from nlcl.clirl.manifest import HeadScores, Manifest
from nlcl.clirl.objective import cost_loss, noisy_or, reward_loss
from nlcl.config.sections import ClirlConfig
from nlcl.core.batching import distinct
from nlcl.core.text import Text, plain_text
from nlcl.data.demonstrations import Demonstration, Demonstrations
from nlcl.models.features import Encoded, features_named, linear

RIDGE, REWARD_RIDGE, ITERATIONS, HOLDOUT = 0.01, 1.0, 150, 0.15
FIRST_COST_LOGIT = -3.0  # a move is presumed harmless, or long walks would start with no gradient


class MoveHeads:
    """Linear in fixed features, so that thousands of moves cost only their distinct texts."""

    def __init__(self, manifest: Manifest) -> None:
        assert manifest.features
        self.manifest, self.features = (
            manifest,
            features_named(manifest.features, manifest.reads_prompt, "clirl.encoder"),
        )
        self.weight = torch.zeros(self.features.size, 1 + len(manifest.costs))
        self.bias = torch.tensor([0.0] + [FIRST_COST_LOGIT] * len(manifest.costs))

    @classmethod
    def load(cls, folder: Path) -> Self:
        heads, tensors = cls(Manifest.read(folder)), load_file(folder / "heads.safetensors")
        heads.weight, heads.bias, heads.features.tensors = tensors.pop("weight"), tensors.pop("bias"), tensors
        return heads

    def save(self, folder: Path) -> None:
        self.manifest.write(folder)
        save_file(
            {"weight": self.weight, "bias": self.bias, **self.features.tensors}, folder / "heads.safetensors"
        )

    def score(self, prompts: Sequence[Text], completions: Sequence[str]) -> list[HeadScores]:
        if not completions:
            return []
        features = self.features(list(zip(map(plain_text, prompts), completions, strict=True)))
        return self.manifest.named((linear(features, self.weight) + self.bias).sigmoid().tolist())


class Walks:
    """Trajectories as counts of their distinct moves."""

    def __init__(self, rows: Sequence[Demonstration], heads: MoveHeads) -> None:
        self.rows, self.heads = rows, heads
        moves, index = distinct(move for row in rows for move in row.moves)
        owners = [number for number, row in enumerate(rows) for _ in row.moves]
        self.features, self.counts = heads.features(moves), csr_array(([1.0] * len(index), (owners, index)))

    def totals(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Each trajectory's reward, and the logit that some move of it breaks each constraint."""
        logits_MK = linear(self.features, weight) + bias
        sums = linear(self.counts, logsigmoid(torch.cat([logits_MK[:, :1], -logits_MK[:, 1:]], 1)))
        return sums[:, 0], noisy_or(sums[:, 1:])


def fit_move_heads(
    demonstrations: Demonstrations,
    settings: ClirlConfig,
    seed: int,
    with_reward: bool = True,
    negatives: Sequence[Demonstration] = (),
) -> MoveHeads:
    """Measured on held-out trajectories, and then fitted on all: a rare hazard may be in those alone."""
    rows = demonstrations.rows
    reads_prompt = any(observation for row in rows for observation, _ in row.moves)
    manifest = Manifest(list(demonstrations.heads), reads_prompt, with_reward, [], features=settings.encoder)
    heads = _adapted(manifest, rows, {})
    fitting, held = hold_out(rows, settings.holdout or HOLDOUT, random.Random(seed))
    if settings.fine_tune and isinstance(heads.features, Encoded):
        _optimise(Walks(fitting, heads))
        parts = blamed_parts(fitting, heads.features, heads.weight[:, 1:], manifest.costs, seed)
        heads = _adapted(manifest, rows, fine_tuned(parts, manifest, settings, seed))
    _optimise(Walks([*fitting, *negatives], heads))
    heads.manifest.quality = {"reward": None, "costs": _quality(Walks(held, heads)) if held else {}}
    _optimise(Walks([*rows, *negatives], heads))
    return heads


def _adapted(manifest: Manifest, rows: Sequence[Demonstration], weights: dict[str, Tensor]) -> MoveHeads:
    heads = MoveHeads(manifest)
    heads.features.tensors |= weights
    heads.features.adapt(move for row in rows for move in row.moves)
    return heads


def _optimise(walks: Walks) -> None:
    heads, rows = walks.heads, walks.rows
    weight, bias = (x.requires_grad_(True) for x in (heads.weight, heads.bias))
    labels, weights = weighted_labels(rows, heads.manifest.costs)
    bare = torch.tensor([row.bare for row in rows])
    wins, loses = (
        torch.tensor([r.desirable == good and not r.costs_only for r in rows]) for good in (True, False)
    )
    ridge = torch.tensor([REWARD_RIDGE] + [RIDGE] * len(heads.manifest.costs))
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=ITERATIONS, history_size=8, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        reward_B, cost_logits_BK = walks.totals(weight, bias)
        total = cost_loss(cost_logits_BK, labels, weights, bare) + (ridge * weight.square()).sum() / 2
        if heads.manifest.has_reward:
            total = total + reward_loss(reward_B, cost_logits_BK, wins, loses)
        total.backward()
        return total

    optimizer.step(loss)
    heads.weight, heads.bias = weight.detach(), bias.detach()


def _quality(walks: Walks) -> dict[str, Any]:
    names = walks.heads.manifest.costs
    chances_KB = walks.totals(walks.heads.weight, walks.heads.bias)[1].sigmoid().T.double()
    return {
        name: quality(chances[~labels.isnan()].numpy(), labels[~labels.isnan()].numpy() > 0)
        for name, chances, labels in zip(names, chances_KB, known_labels(walks.rows, names).T, strict=True)
    }
