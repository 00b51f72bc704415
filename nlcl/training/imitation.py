"""Supervised training: the warm start before RL, and the replay of good demonstrations during it."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nlcl.core.episodes import Sample
from nlcl.core.progress import notice
from nlcl.data.demonstrations import Demonstration
from nlcl.policies.lm.codec import Codec
from nlcl.tasks.prompts import in_turn
from nlcl.training.checkpoints import Checkpoints
from nlcl.training.credit import by_context
from nlcl.training.update import Credited, Metrics, PolicyUpdate

BATCH_SIZE = 8
ENOUGH_UPDATES, MOST_EPOCHS = 50, 4  # small sets get more epochs
WARM_UP_STEPS = 3
REPLAY_ADVANTAGE = 3.0  # of each token, where a sampled reply's is about 1


class Replay(NamedTuple):
    """Keeps a policy giving the answers that it should, while the costs teach it what to withhold."""

    samples: Sequence[Sample]
    size: int  # how many in each update
    weight: float
    seed: int

    def at(self, step: int) -> list[Credited]:
        return _credited(self.samples, step, self.size, self.seed, self.weight * REPLAY_ADVANTAGE)


class WarmStart:
    """The update of RL, on replies that are given and all have the same advantage."""

    title = "Warm start"

    def __init__(
        self, samples: Sequence[Sample], update: PolicyUpdate, epochs: int | None, rate: float, seed: int
    ) -> None:
        self._samples, self._update, self._rate, self._seed = samples, update, rate, seed
        self.step, self.steps = 0, warm_start_steps(len(samples), epochs)

    def take_step(self) -> tuple[list[dict[str, Any]], Metrics]:
        batch = _credited(self._samples, self.step, BATCH_SIZE, self._seed, 1.0)
        log_prob = self._update.accumulate(batch)["log_prob"]
        rate = self._rate * min((self.step + 1) / WARM_UP_STEPS, 1 - self.step / self.steps)
        self.step += 1
        return [], {"loss": -log_prob, "learning_rate": rate, "grad_norm": self._update.engine.step(rate)}

    def save(self, checkpoints: Checkpoints) -> None:
        checkpoints.save({"step": self.step}, {})

    def restore(self, checkpoints: Checkpoints) -> None:
        self.step = (checkpoints.restore({}) or {"step": 0})["step"]


def warm_start_steps(rows: int, epochs: int | None) -> int:
    epochs = epochs or max(1, min(MOST_EPOCHS, round(ENOUGH_UPDATES * BATCH_SIZE / rows)))
    return math.ceil(epochs * rows / BATCH_SIZE)


def encoded(rows: Iterable[Demonstration], codec: Codec) -> list[Sample]:
    samples, too_long = [], 0
    for row in rows:
        sample = codec.fits(row.prompt) and codec.demonstrated(row.prompt, row.completion)
        if sample and len(sample.context_ids) + len(sample.action_ids) <= (codec.context_size or math.inf):
            samples.append(sample)
        else:
            too_long += 1
    if too_long:
        notice(f"{too_long} demonstrations do not fit the model's context or template, and are not imitated")
    return samples


def _credited(
    samples: Sequence[Sample], step: int, count: int, seed: int, advantage: float
) -> list[Credited]:
    chosen = (in_turn(samples, seed, start) for start in range(step * count, (step + 1) * count))
    return by_context([(sample, [advantage] * len(sample.action_ids)) for sample in chosen])
