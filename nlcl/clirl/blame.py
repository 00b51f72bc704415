"""Fine-tuning an encoder on trajectories, by way of the texts that are to blame for their labels.

Gradient descent through a whole trajectory's label would encode every move for one bit of news.
"""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from nlcl.clirl.finetuning import finetune, trained_weights
from nlcl.clirl.heads import Heads
from nlcl.clirl.manifest import Manifest
from nlcl.config.sections import ClirlConfig
from nlcl.core.batching import distinct
from nlcl.data.demonstrations import Demonstration
from nlcl.errors import NlclError
from nlcl.models.features import FINE_TUNED, Encoded, linear

FEWEST_CLEARED = 500


def blamed_parts(
    rows: Sequence[Demonstration], features: Encoded, weight_FK: Tensor, names: Sequence[str], seed: int
) -> list[Demonstration]:
    """Each text of a walk that keeps a constraint is clear. Of one that breaks it, one text is blamed:
    among those not cleared, the one that the heads with these weights find the worst.
    """
    own = [[part for move in row.moves for part in features.parts(move)] for row in rows]
    rng = random.Random(seed)
    parts, _ = distinct(part for walk in own for part in walk)
    costs = dict(zip(parts, linear(features(parts), weight_FK).tolist(), strict=True))
    labels: dict[tuple[str, str], dict[str, bool]] = {part: {} for part in parts}
    for k, name in enumerate(names):
        walks = [
            (row.violates[name], walk) for row, walk in zip(rows, own, strict=True) if name in row.violates
        ]
        cleared = {part for breaks, walk in walks if not breaks for part in walk}
        suspects = [[part for part in walk if part not in cleared] for breaks, walk in walks if breaks]
        blamed = {max(walk, key=lambda part: costs[part][k]) for walk in suspects if walk}
        if not blamed:
            raise NlclError(f"clirl.fine_tune: no move breaks '{name}' that is not also in a good trajectory")
        # Most of a walk is harmless, so all of its texts would take long and teach little.
        kept = rng.sample(sorted(cleared), min(len(cleared), max(FEWEST_CLEARED, len(blamed))))
        for part in (*kept, *blamed):
            labels[part][name] = part in blamed
    return [
        Demonstration(*part, not any(violates.values()), violates, costs_only=True)
        for part, violates in labels.items()
        if violates
    ]


def fine_tuned(
    parts: Sequence[Demonstration], manifest: Manifest, settings: ClirlConfig, seed: int
) -> dict[str, Tensor]:
    """The encoder's new weights, as features store them."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        heads = Heads.on_encoder(settings.encoder, Manifest(manifest.costs, manifest.reads_prompt, False, []))
    finetune(heads, parts, settings, random.Random(seed))
    return {FINE_TUNED + name: weight for name, weight in trained_weights(heads, settings).items()}
