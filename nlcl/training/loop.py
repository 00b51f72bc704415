"""The training loop, and the step of reinforcement learning that it repeats."""

import time
from collections.abc import Callable
from typing import Any, Protocol

from accelerate.utils import set_seed

from nlcl.core.progress import notice, progress
from nlcl.errors import Interrupted
from nlcl.rollouts.collect import Rollouts
from nlcl.rollouts.processes import Processes
from nlcl.rollouts.records import sample_record
from nlcl.signals.functions import TrainerState
from nlcl.signals.scorer import Scored
from nlcl.tasks.domains import Mixture
from nlcl.training.algorithms import Capo, is_tied
from nlcl.training.checkpoints import Checkpoints
from nlcl.training.credit import Groups
from nlcl.training.interrupts import deferred_interrupts
from nlcl.training.metrics import batch_metrics, plugin_metrics, progress_note
from nlcl.training.update import Metrics

STEPS_BEFORE_WARNING = 10
RESAMPLING_ROUNDS = 3


class Learner(Protocol):
    """What the loop runs."""

    title: str
    step: int
    steps: int

    def take_step(self) -> tuple[list[dict[str, Any]], Metrics]:
        """Gives the samples to log, and the metrics."""

    def save(self, checkpoints: Checkpoints) -> None: ...


def train_to_the_end(
    learner: Learner,
    checkpoints: Checkpoints,
    processes: Processes,
    save_every: int,
    before_step: Callable[[], None] = lambda: None,
) -> None:
    with deferred_interrupts() as interrupts, progress(learner.title, learner.steps, learner.step) as advance:
        while learner.step < learner.steps:
            before_step()
            began = time.perf_counter()
            samples, metrics = learner.take_step()
            metrics = {"step": learner.step, **metrics, "seconds": round(time.perf_counter() - began, 3)}
            if processes.is_first:
                checkpoints.folder.append("samples", samples)
                checkpoints.folder.append("metrics", [metrics])
                processes.accelerator.log({k: v for k, v in metrics.items() if v is not None}, learner.step)
            advance(note=progress_note(metrics))
            stops = processes.gather(interrupts)
            if stops or learner.step % save_every == 0 or learner.step == learner.steps:
                learner.save(checkpoints)
            if stops:
                raise Interrupted(stops[0], f"saved at step {learner.step}; the same command resumes")


class Trainer:
    title = "Training"

    def __init__(
        self,
        rollouts: Rollouts,
        algorithm: Capo,
        mixture: Mixture,
        plugin_state: TrainerState,
        seed: int,
        logs_all: bool,
        validate: Callable[[int], Metrics] | None,
    ) -> None:
        """`logs_all` keeps every sample, as a refresh needs, and not just one group's.

        `validate` is given the step, and gives any figures that are due on held-out prompts.
        """
        self.rollouts, self.algorithm, self.mixture = rollouts, algorithm, mixture
        self.credit, self.update, self.settings = (
            algorithm.credit,
            algorithm.update,
            algorithm.update.settings,
        )
        self._plugin_state, self._seed, self._logs_all = plugin_state, seed, logs_all
        self.step, self.steps = 0, self.settings.steps
        self._validate = validate
        self._started = 0  # groups so far
        self._varied: set[str] = set()  # signals that have differed within some group

    def take_step(self) -> tuple[list[dict[str, Any]], Metrics]:
        groups = self.sample()
        learned = self.algorithm.learn(groups, self.step)
        self.mixture.observe(self.credit.badness(learned))
        self.step += 1
        self._watch_signals(groups)
        batch = [scored for group in groups for scored in group]
        metrics = batch_metrics(batch, self.credit.settings.kl_weight > 0)
        metrics |= plugin_metrics(self._plugin_state, self.rollouts.processes) | learned
        metrics |= self._validate(self.step) if self._validate else {}
        logged = batch if self._logs_all else groups[0]
        return [sample_record(scored, "train", self.step, self._logs_all) for scored in logged], metrics

    def sample(self) -> list[list[Scored]]:
        """This step's groups, scored."""
        size, state = self.settings.prompts_per_step, self._plugin_state
        # A plug-in that draws from the global generators then resumes exactly too.
        set_seed((self._seed * 1_000_003 + self.step) % 2**31, device_specific=True)
        state.global_step, state.max_steps, state.logged = self.step, self.steps, {}
        state.epoch = self._started / len(self.mixture.prompts.training)
        # Until the first update the policy is the reference, and a measured KL would be rounding alone.
        with_kl = self.credit.settings.kl_weight > 0 and self.update.engine.updates > 0
        groups: list[list[Scored]] = []
        for _ in range(1 + RESAMPLING_ROUNDS * self.settings.resample):
            if not (missing := size - sum(not is_tied(group) for group in groups)):
                break
            starts, self._started = range(self._started, self._started + missing), self._started + missing
            groups += self.rollouts.collect(
                starts, self.settings.group_size, self.step, self.update.policy if with_kl else None
            )
        return groups

    def silent_signals(self) -> list[str]:
        return [
            f"{name} has not varied within any group up to step {self.step}, so it teaches nothing."
            for name in (*self.rollouts.scorer.rewards, *self.rollouts.scorer.costs)
            if self.step and name not in self._varied
        ]

    def save(self, checkpoints: Checkpoints) -> None:
        state = {
            "step": self.step,
            "started": self._started,
            "caution": self.update.caution,
            "lagrangian": self.credit.lagrangian.state(),
            "badness": self.mixture.badness,
            "varied": sorted(self._varied),
        }
        checkpoints.save(state, self.algorithm.tensors())

    def restore(self, checkpoints: Checkpoints) -> bool:
        if state := checkpoints.restore(self.algorithm.tensors()):
            self.step, self.update.caution, self._varied = (
                state["step"],
                state["caution"],
                set(state["varied"]),
            )
            self._started = state.get("started", self.step * self.settings.prompts_per_step)
            self.credit.lagrangian.restore(state["lagrangian"])
            self.mixture.badness = state["badness"]
        return state is not None

    def _watch_signals(self, groups: Groups) -> None:
        for group in groups:
            values = [{**scored.rewards, **scored.costs} for scored in group]
            self._varied |= {name for name in values[0] if len({v[name] for v in values} - {None}) > 1}
        for warning in self.silent_signals() if self.step == STEPS_BEFORE_WARNING else ():
            notice(f"Warning: {warning}")
