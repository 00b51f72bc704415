"""Opening and fitting either kind of heads: fine-tuned for replies, or linear for a trajectory's moves."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from nlcl.clirl.fitting import add_heads, fit_heads
from nlcl.clirl.heads import Heads
from nlcl.clirl.manifest import Manifest
from nlcl.clirl.trajectories import MoveHeads, fit_move_heads
from nlcl.config.sections import ClirlConfig
from nlcl.core.names import TABLE
from nlcl.core.storage import fingerprint, staged
from nlcl.data.demonstrations import Demonstration, Demonstrations
from nlcl.errors import NlclError

AnyHeads = Heads | MoveHeads

BANDS, BAND_SIZE = 6, 4


def open_heads(folder: Path) -> AnyHeads:
    return MoveHeads.load(folder) if Manifest.read(folder).features else Heads.load(folder)


def fitted(
    demonstrations: Demonstrations,
    settings: ClirlConfig,
    seed: int,
    with_reward: bool = True,
    negatives: Sequence[Demonstration] = (),
) -> AnyHeads:
    is_moves = settings.encoder == TABLE or any(row.turns for row in demonstrations.rows)
    if settings.fine_tune and (settings.encoder == TABLE or not (is_moves and demonstrations.heads)):
        raise NlclError("clirl.fine_tune: is for cost heads on trajectories, with an encoder")
    heads = (fit_move_heads if is_moves else fit_heads)(
        demonstrations, settings, seed, with_reward, negatives
    )
    heads.manifest.data += _fingerprints(demonstrations)
    return heads


def extended(folder: Path, demonstrations: Demonstrations, settings: ClirlConfig, seed: int) -> Heads:
    if Manifest.read(folder).features or any(row.turns for row in demonstrations.rows):
        raise NlclError(
            "heads: those for trajectories cannot gain a constraint; fit all afresh, which is quick"
        )
    heads = Heads.load(folder)
    add_heads(heads, demonstrations, settings, seed)
    heads.manifest.data += _fingerprints(demonstrations)
    return heads


def provide_heads(
    target: Path,
    given: Path | None,
    demonstrations: Demonstrations | None,
    settings: ClirlConfig,
    seed: int,
    with_reward: bool,
    negatives: Sequence[Demonstration] = (),
) -> None:
    """Fits heads into `target`, or copies the `given` ones there and adds any that they lack."""
    if given and not (demonstrations and Manifest.read(given).lacks(demonstrations.heads)):
        with staged(target) as staging:
            shutil.copytree(given, staging)
    elif demonstrations:
        heads = (
            extended(given, demonstrations, settings, seed)
            if given
            else fitted(demonstrations.at(0), settings, seed, with_reward, negatives)
        )
        heads.manifest.require_better_than_chance(demonstrations.heads)
        with staged(target) as staging:
            heads.save(staging)


def _fingerprints(demonstrations: Demonstrations) -> list[str]:
    """Heads fitted on much the same replies share their blind spots, and by MinHash, a fingerprint."""
    hashes = sorted({fingerprint(row.completion) for row in demonstrations.rows})
    bands = [[digest for digest in hashes if int(digest, 16) % BANDS == band] for band in range(BANDS)]
    return [fingerprint(hashes), *(fingerprint(band[:BAND_SIZE]) for band in bands if len(band) >= BAND_SIZE)]
