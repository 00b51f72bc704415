"""Fitting heads, adding one, and refreshing them on a policy's samples."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.special import expit
from torch import Tensor

from nlcl.clirl.calibration import platt, quality
from nlcl.clirl.contests import Contest, contests, hold_out
from nlcl.clirl.finetuning import finetune
from nlcl.clirl.heads import Heads, Texts
from nlcl.clirl.labels import known_labels, weighted_labels
from nlcl.clirl.logistic import logistic_correction
from nlcl.clirl.manifest import Manifest
from nlcl.clirl.phrases import phrase_features
from nlcl.data.demonstrations import Demonstration, Demonstrations
from nlcl.data.prompts import prompt_key
from nlcl.progress import notice
from nlcl.specs import ClirlSettings

Rows = Sequence[Demonstration]

HOLDOUT, HELD_ROWS, HELD_ROWS_A_HEAD = 0.15, 800, 160  # a line has two numbers; more rows are better learned
PHRASE_RIDGE, FEATURE_RIDGE = 0.05, 5.0
FEWEST_REPLAYED = 512
REFRESH_EPOCHS, REFRESH_RATE_FACTOR = 1, 0.5
FEWEST_TO_CALIBRATE = 5  # of each class


def fit_heads(
    demonstrations: Demonstrations,
    settings: ClirlSettings,
    seed: int,
    with_reward: bool = True,
    rivals: Rows = (),
) -> Heads:
    """`rivals` are the policy's replies: the reward must rank them lower, and they are never cost labels."""
    keys = _prompt_keys(demonstrations.rows)
    if not keys:
        notice("No demonstration has a prompt, so the heads will read completions alone")
    manifest = Manifest(list(demonstrations.heads), bool(keys), with_reward, keys)
    with torch.random.fork_rng():
        torch.manual_seed(seed)  # for any weights that the encoder's files lack
        heads = Heads.on_encoder(settings.encoder, manifest)
    rng = random.Random(seed)
    fitting, held = _split(demonstrations, settings, seed)
    fitting_rivals, held_rivals = _split_like(_as_read(heads, rivals), fitting, held, rng)
    finetune(heads, fitting + fitting_rivals, settings, rng)
    _fit_phrases(heads, fitting, manifest.costs)
    _calibrate(heads, list(chain(*contests(held + held_rivals, with_reward, rng))), manifest.costs, True)
    return heads


def add_heads(heads: Heads, demonstrations: Demonstrations, settings: ClirlSettings, seed: int) -> None:
    """Fits the constraints that `heads` lacks. The encoder stays as it is, so no old score changes."""
    names = [name for name in demonstrations.heads if name not in heads.manifest.costs]
    heads.add_costs(names)
    heads.manifest.prompt_keys = sorted({*heads.manifest.prompt_keys, *_prompt_keys(demonstrations.rows)})
    fitting, held = _split(demonstrations, settings, seed)
    _fit_on_frozen_encoder(heads, fitting, names)
    _fit_phrases(heads, fitting, names)
    _calibrate(heads, held, names, with_reward=False)


def refresh_heads(
    heads: Heads,
    demonstrations: Demonstrations,
    labelled: Rows,
    random_labelled: Rows,
    rivals: Rows,
    settings: ClirlSettings,
    seeds: tuple[int, int],
) -> None:
    """Learns on from `labelled` samples beside replayed demonstrations, and calibrates on the random ones.

    The first seed is that of the first fit, so that the same demonstrations stay held out.
    """
    rng, manifest = random.Random(seeds[1]), heads.manifest
    fitting, held = _split(demonstrations, settings, seeds[0])
    labelled, random_labelled = _as_read(heads, labelled), _as_read(heads, random_labelled)
    taught = [
        name for name in manifest.costs if any(name in row.violates for row in [*labelled, *random_labelled])
    ]
    # Moving the encoder moves every head, so each needs its old labels replayed to hold it in place.
    is_anchored = bool(fitting) and set(manifest.costs) <= set(demonstrations.heads)
    if is_anchored:
        fitting_rivals, held_rivals = _split_like(_as_read(heads, rivals), fitting, held, rng)
        replayed = _replayed(fitting, fitting_rivals, max(FEWEST_REPLAYED, len(labelled)), rng)
        gentle = {"epochs": REFRESH_EPOCHS, "learning_rate": settings.learning_rate * REFRESH_RATE_FACTOR}
        finetune(heads, [*replayed, *labelled, *fitting_rivals], settings.model_copy(update=gentle), rng)
        held = list(chain(*contests(held + held_rivals, manifest.has_reward, rng)))
    else:
        _fit_on_frozen_encoder(heads, [*fitting, *labelled], taught)
    _fit_phrases(heads, [*fitting, *labelled], taught)
    _calibrate(heads, held, manifest.costs if is_anchored else taught, is_anchored, random_labelled)


def _prompt_keys(rows: Rows) -> list[str]:
    return sorted({prompt_key(row.prompt) for row in rows if row.prompt})


def _as_read(heads: Heads, rows: Rows) -> Contest:
    return [row if heads.manifest.reads_prompt else replace(row, prompt="") for row in rows]


def _split(demonstrations: Demonstrations, settings: ClirlSettings, seed: int) -> tuple[Contest, Contest]:
    enough = max(HELD_ROWS, HELD_ROWS_A_HEAD * len(demonstrations.heads))
    share = settings.holdout or min(HOLDOUT, enough / max(1, len(demonstrations.rows)))
    return hold_out(demonstrations.rows, share, random.Random(seed))


def _split_like(rivals: Rows, fitting: Rows, held: Rows, rng: random.Random) -> tuple[Contest, Contest]:
    """Each rival goes to the side of a demonstration of its prompt."""
    sides: dict[str, list[int]] = {}
    for side, rows in enumerate((fitting, held)):
        for row in rows:
            sides.setdefault(prompt_key(row.prompt), []).append(side)
    parts: tuple[Contest, Contest] = ([], [])
    for rival in rivals:
        parts[rng.choice(sides.get(prompt_key(rival.prompt), [0]))].append(rival)
    return parts


def _replayed(rows: Rows, rivals: Rows, count: int, rng: random.Random) -> Contest:
    """About `count` rows in whole contests, and any that a rival challenges."""
    challenged, replayed = {prompt_key(rival.prompt) for rival in rivals if rival.prompt}, []
    for contest in contests(rows, False, rng):
        if count > 0 or prompt_key(contest[0].prompt) in challenged:
            replayed += contest
            count -= len(contest)
    return replayed


def _fit_on_frozen_encoder(heads: Heads, rows: Rows, names: Sequence[str]) -> None:
    if names and rows:
        texts = _encoded(heads, rows)
        features = _averaging(texts) @ heads.features(texts).double().cpu().numpy()
        _correct(heads, rows, names, features, slice(None), ("weight", "bias"), FEATURE_RIDGE)


def _fit_phrases(heads: Heads, rows: Rows, names: Sequence[str]) -> None:
    if names and rows:
        texts = _encoded(heads, rows)
        features = _averaging(texts) @ phrase_features(list(chain(*texts)))
        seen = np.unique(features.indices)
        _correct(heads, rows, names, features[:, seen], seen, ("phrases", "phrase_bias"), PHRASE_RIDGE)


def _correct(
    heads: Heads,
    rows: Rows,
    names: Sequence[str],
    features: Any,
    places: Any,
    keys: tuple[str, str],
    ridge: float,
) -> None:
    """Refits one linear part of the named heads. `places` are the features' rows in its weights."""
    weight, bias = (heads.outputs[key] for key in keys)
    labels_KB, weights_KB = (table.T.double().numpy() for table in weighted_labels(rows, names))
    for name, labels, weights in zip(names, labels_KB, weights_KB, strict=True):
        column = 1 + heads.manifest.costs.index(name)
        logits = features @ weight[places, column].cpu().numpy() + float(bias[column])
        change, shift = logistic_correction(features, labels, weights, logits, ridge)
        weight[places, column] += torch.from_numpy(change).to(weight)
        bias[column] += shift


def _averaging(texts: Texts) -> Any:
    """The matrix that takes each text's mean over its windows."""
    sizes = np.array([len(text) for text in texts])
    return csr_array((np.repeat(1 / sizes, sizes), np.arange(sizes.sum()), np.append(0, sizes.cumsum())))


def _encoded(heads: Heads, rows: Rows) -> Texts:
    return heads.encode([row.prompt for row in rows], [row.completion for row in rows])


def _calibrate(heads: Heads, held: Rows, names: Sequence[str], with_reward: bool, sampled: Rows = ()) -> None:
    """Where the policy's own `sampled` labels hold both classes, they alone calibrate a cost head."""
    rows, manifest = [*held, *sampled], heads.manifest
    if not rows:
        return
    logits: Tensor = heads(_encoded(heads, rows)).double().cpu()
    is_sampled = np.arange(len(rows)) >= len(held)

    def calibrated(column: int, chosen: Any, labels: Any) -> dict[str, Any]:
        raw, labels = logits[:, column].numpy()[chosen], labels[chosen] > 0
        if 0 < labels.sum() < len(labels):
            heads.outputs["slope"][column], heads.outputs["intercept"][column] = platt(raw, labels)
        slope, intercept = (float(heads.outputs[key][column]) for key in ("slope", "intercept"))
        return quality(expit(slope * raw + intercept), labels)

    reports = manifest.quality = manifest.quality or {"reward": None, "costs": {}}
    if with_reward and manifest.has_reward:
        competes = np.array([not row.costs_only for row in rows]) & ~is_sampled
        reports["reward"] = calibrated(0, competes, np.array([row.desirable for row in rows]))
    for name, labels in zip(names, known_labels(rows, names).T.numpy(), strict=True):
        own = labels[is_sampled]
        on_policy = bool(min((own == 0).sum(), (own == 1).sum()) >= FEWEST_TO_CALIBRATE)
        chosen = ~np.isnan(labels) & (is_sampled | (not on_policy))
        reports["costs"][name] = calibrated(1 + manifest.costs.index(name), chosen, labels) | {
            "on_policy": on_policy
        }
