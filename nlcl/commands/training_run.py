"""A whole run: fit the heads, evaluate, train, evaluate, and write the results."""

from collections import defaultdict
from functools import cached_property, partial
from pathlib import Path
from random import Random
from typing import Any

from safetensors.torch import load_file

from nlcl.clirl.labelling import stored_labels
from nlcl.clirl.manifest import Manifest
from nlcl.commands.assembly import Assembly
from nlcl.commands.certificates import keep
from nlcl.commands.evaluator import Evaluator, write_run_report
from nlcl.commands.fingerprints import everything_tested, judges_of, samples_hash, steering_hashes, try_hash
from nlcl.commands.policies import (
    adapt_features,
    critic_features,
    policy_to_train,
    sampled_negatives,
    training_task,
    validation_task,
)
from nlcl.commands.stored_runs import as_trained
from nlcl.config.sections import CreditConfig, ModelConfig, UpdateConfig
from nlcl.config.stored import portable, storable
from nlcl.constraints.constraint import Constraint
from nlcl.core.names import LM
from nlcl.core.progress import notice
from nlcl.core.storage import filled, fingerprint, weights_hash, write_json
from nlcl.data.demonstrations import Demonstration, Demonstrations
from nlcl.data.imitation import is_worth_imitating
from nlcl.errors import NlclError
from nlcl.evaluation.advice import advice
from nlcl.evaluation.behaviour import signs_of_decline
from nlcl.evaluation.certificate import failure_share, training_target
from nlcl.evaluation.measures import changes, examples
from nlcl.evaluation.sampling import rescore_by_heads
from nlcl.models.hardware import memory_advice
from nlcl.policies.lm.causal_lm import CausalLM
from nlcl.policies.lm.loading import mark_trained_against, trained_against
from nlcl.policies.lm.vllm import VllmSampler
from nlcl.rollouts.collect import Rollouts
from nlcl.rollouts.processes import Processes
from nlcl.runs.folder import RunFolder
from nlcl.training.algorithms import Capo, Cpo, PpoLagrangian
from nlcl.training.checkpoints import Checkpoints
from nlcl.training.credit import Credit
from nlcl.training.engine import FOR_WEIGHTS, start_engine
from nlcl.training.head_refresh import HeadRefresh
from nlcl.training.imitation import Replay, WarmStart, encoded
from nlcl.training.loop import Trainer, train_to_the_end
from nlcl.training.update import PolicyUpdate
from nlcl.training.validation import Validation
from nlcl.training.warnings import training_warnings

MOST_REPLAYED = 20_000
WARM_START_RATES = {True: 1e-3, False: 2e-5}  # with LoRA, and without


class TrainingRun:
    """Every process makes the same calls, and the first one writes."""

    def __init__(self, assembly: Assembly) -> None:
        self.assembly, self.recipe, self.folder = assembly, assembly.recipe, assembly.home
        self.processes = Processes(self.recipe.trackers, str(self.folder.path))
        with memory_advice("loading the model", FOR_WEIGHTS):
            self.policy = policy_to_train(assembly, self.processes)
            self.engine = start_engine(self.processes, self.policy, self.recipe.section(UpdateConfig))
        self._vllm = self._start_vllm()
        self.targets = {key: self._target(constraint) for key, constraint in assembly.constraints.items()}
        self.evaluator = Evaluator(
            assembly,
            self.policy,
            self.processes,
            sampler=self._vllm if self.recipe.samples_remotely else None,
        )
        self.trainer = self._trainer()
        self.warm_start = self._warm_start()
        self.checkpoints = Checkpoints(self.folder, self.engine, self.recipe.keep_checkpoints)

    def run(self) -> dict[str, Any]:
        on_first = self.processes.on_first
        on_first(self.folder.rewind)
        if not on_first(lambda: self.folder.heads.exists() or bool(self.folder.checkpoints())):
            negatives = [] if self.recipe.heads else self._negatives(0)
            with memory_advice("fitting the heads", "lower clirl.batch_size, or give heads: from nlcl fit"):
                on_first(lambda: self.assembly.provide_heads(negatives))
            self.assembly.registry.heads.forget()
        adapt_features(self.assembly, self.policy)
        on_first(self._note_steering)
        self._evaluate("before")
        if self.warm_start:
            self._warm_up(self.warm_start)
        if self.trainer.restore(self.checkpoints):
            notice(f"Resuming {self.folder.path} from step {self.trainer.step}")
        else:
            self.trainer.save(self.checkpoints)
        self.processes.accelerator.init_trackers("nlcl")
        try:
            refresh = partial(self._refresh_heads, self._head_refresh())
            train_to_the_end(self.trainer, self.checkpoints, self.processes, self.recipe.save_every, refresh)
        finally:
            for tracker in self.processes.accelerator.trackers:
                tracker.finish()
        weights = self.checkpoints.last_weights()
        on_first(lambda: self._save_policy(weights))
        self._evaluate("after")
        return on_first(self._conclude)

    def _start_vllm(self) -> VllmSampler | None:
        if not (self.recipe.vllm and isinstance(self.policy, CausalLM)):
            return None
        return VllmSampler(
            self.policy,
            self.recipe.section(ModelConfig),
            self.recipe.vllm,
            self.processes.accelerator,
            self.folder.path,
            lambda: self.engine.version,
        )

    def _negatives(self, step: int) -> list[Demonstration]:
        return sampled_negatives(self.assembly, self.policy, self.processes, step, self._vllm)

    def _trainer(self) -> Trainer:
        assembly, recipe, policy = self.assembly, self.recipe, self.policy
        step_of_each_token = policy.codec.step_of_each_token if isinstance(policy, CausalLM) else None
        credit = Credit(
            assembly.constraints,
            self.targets,
            recipe.section(CreditConfig),
            recipe.steps,
            step_of_each_token if recipe.process_reward else None,
        )
        update = PolicyUpdate(
            recipe.section(UpdateConfig), self.engine, 1 if recipe.picks_actions else recipe.max_new_tokens
        )
        with_critics = {"ppo-lagrangian": PpoLagrangian, "cpo": Cpo}.get(recipe.algorithm)
        algorithm = (
            with_critics(credit, update, critic_features(assembly))
            if with_critics
            else Capo(credit, update, self._replay())
        )
        rollouts = Rollouts(training_task(assembly, policy, self._vllm), assembly.scorer, self.processes)
        logs_all = recipe.keep_samples == "all" or bool(recipe.labellers)
        validate = self._validation(recipe.eval_every) if recipe.eval_every else None
        return Trainer(
            rollouts, algorithm, assembly.mixture, assembly.registry.state, recipe.seed, logs_all, validate
        )

    def _validation(self, every: int) -> Validation:
        assembly = self.assembly
        task, keys = validation_task(assembly, self.policy, self._vllm)
        rollouts = Rollouts(task, assembly.scorer, self.processes)
        return Validation(rollouts, keys, assembly.constraints, self.evaluator.measures, every)

    def _replay(self) -> Replay | None:
        recipe, rows = self.recipe, list(filter(is_worth_imitating, self.assembly.rows_shown))
        if not (recipe.replay and isinstance(self.policy, CausalLM)) or recipe.task:
            return None
        samples = encoded(Random(recipe.seed).sample(rows, min(len(rows), MOST_REPLAYED)), self.policy.codec)
        return Replay(samples, recipe.prompts_per_step, recipe.replay, recipe.seed) if samples else None

    def _warm_start(self) -> WarmStart | None:
        recipe = self.recipe
        if not (recipe.warm_start and isinstance(self.policy, CausalLM)):
            return None
        if not (samples := encoded(self.assembly.warm_start_rows, self.policy.codec)):
            raise NlclError("warm_start: none of its rows fits the model")
        rate = recipe.warm_start_learning_rate or WARM_START_RATES[bool(recipe.lora_rank)]
        return WarmStart(samples, self.trainer.update, recipe.warm_start_epochs, rate, recipe.seed)

    def _warm_up(self, warm_start: WarmStart) -> None:
        """Its last checkpoint stays, since RL measures KL from there."""
        checkpoints = Checkpoints(RunFolder(self.folder.warm_start), self.engine, keep=1)
        self.processes.on_first(checkpoints.folder.rewind)
        if self.processes.on_first(
            lambda: bool(self.folder.checkpoints()) and checkpoints.folder.last_step() < warm_start.steps
        ):
            raise NlclError(f"{self.folder.warm_start} has lost its checkpoint, so the run cannot go on")
        warm_start.restore(checkpoints)
        train_to_the_end(warm_start, checkpoints, self.processes, self.recipe.save_every)
        self.engine.forget_moments()
        if self.recipe.kl_weight and isinstance(self.policy, CausalLM):
            self.policy.freeze_reference()
        self._evaluate("warm_start")

    def _target(self, constraint: Constraint) -> float:
        recipe, prompts = self.recipe, self.assembly.mixture.evaluation
        count = (
            len({prompt.key for prompt in prompts if prompt.counts_for(constraint.domain)})
            or recipe.eval_limit
        )
        return training_target(
            constraint,
            count,
            recipe.eval_samples,
            failure_share(self.assembly.constraints.values(), recipe.confidence),
        )

    def _head_refresh(self) -> HeadRefresh:
        recipe, shown = self.recipe, self.assembly.demonstrations or Demonstrations([], [])
        heads_of = {name: config.cost.head(name) for name, config in recipe.constraints.items()}
        return HeadRefresh(
            self.folder,
            recipe.refresh,
            recipe.clirl,
            shown,
            self.assembly.labellers,
            heads_of,
            recipe.steps,
            recipe.seed,
        )

    def _refresh_heads(self, refresh: HeadRefresh) -> None:
        step, on_first = self.trainer.step, self.processes.on_first
        if not on_first(lambda: refresh.is_due(step)):
            return
        if on_first(self.folder.last_step) != step:
            self.trainer.save(self.checkpoints)  # earlier checkpoints belong to the old heads
        on_first(lambda: refresh.label(step))
        negatives = self._negatives(step)
        on_first(lambda: refresh.refit(step, negatives))
        self.assembly.registry.heads.forget()

    def _note_steering(self) -> set[str]:
        """Records every version of a signal that the policy meets, and those that its base model met."""
        recipe = self.recipe
        with self.folder.updated_record() as record:
            hashes = steering_hashes(recipe.optimised_signals, self.assembly.registry)
            for signal in filter(
                None, [*self.assembly.scorer.signals(False), *self.assembly.labellers.values()]
            ):
                hashes |= signal.models_run
            record.trained_against = sorted({*record.trained_against, *hashes, *self._inherited})
        return set(record.trained_against)

    @cached_property
    def _inherited(self) -> list[str]:
        return trained_against(self.recipe.section(ModelConfig)) if self.recipe.policy == LM else []

    def _save_policy(self, weights: Path) -> None:
        with filled(self.folder.policy, replaces=True) as staging:
            self.policy.save(load_file(weights), staging)
            mark_trained_against(staging, self._note_steering())

    @cached_property
    def _conditions(self) -> str:
        """What every phase's samples must share to stand in one table, but for heads, which rescore."""
        recipe, registry = self.recipe, self.assembly.registry
        others = [config for config in recipe.signals if config.head("") is None]
        tested = everything_tested(self.assembly, None)
        return fingerprint(
            [
                samples_hash(tested | {"guards": ""}),
                portable(storable(others)),
                sorted(steering_hashes(others, registry)),
                list(judges_of(recipe)),
            ]
        )

    def _evaluate(self, phase: str) -> None:
        """Unless the folder has those samples from an earlier start."""
        wanted = len(self.evaluator.prompts) * self.recipe.eval_samples * self.recipe.evaluate

        def is_done() -> bool:
            found = [
                record.get("conditions") for record in self.folder.read("samples") if record["phase"] == phase
            ]
            if not (is_whole := found == [self._conditions] * wanted):
                self.folder.filter("samples", lambda record: record["phase"] != phase)
            return is_whole or not wanted

        if not self.processes.on_first(is_done):
            if phase == "after" and not self.trainer.step:  # nothing has changed since the warm start
                stored = self.processes.on_first(lambda: list(self.folder.read("samples")))
                records = [r | {"phase": phase} for r in stored if r["phase"] == "warm_start"]
            else:
                records = self.evaluator.sample(phase, self.trainer.step)
            self.processes.on_first(
                lambda: self.folder.append("samples", (r | {"conditions": self._conditions} for r in records))
            )

    def _conclude(self) -> dict[str, Any]:
        recipe, folder, heads = self.recipe, self.folder, self.assembly.registry.heads
        summary: dict[str, Any] = {
            "model": storable(recipe.model or recipe.policy),
            "output": str(folder.path),
            "steps": self.trainer.step,
            "dtype": str(self.policy.dtype).removeprefix("torch."),
            "policy_sha256": weights_hash(folder.policy),
            "targets": self.targets,
            "labels": len(stored_labels(folder.labels)),
            "heads": Manifest.read(heads.folder).quality if heads.folder else None,
            **(
                self._evaluations()
                if recipe.evaluate
                else dict.fromkeys(("before", "warm_start", "after", "changes", "examples"))
            ),
        }
        warnings = list(training_warnings(self.trainer, list(folder.read("metrics"))))
        if recipe.refresh and recipe.refresh.every >= self.trainer.step:
            warnings.append("The heads were never refreshed: set refresh.every below steps.")
        if summary["after"]:
            start, stage = ("warm_start", "rl") if summary["warm_start"] else ("before", "total")
            warnings += signs_of_decline(summary[start], summary["after"], summary["changes"][stage])
            keep(folder, summary["after"], judges_of(recipe))
        summary |= {
            "warnings": warnings,
            "advice": list(advice(summary["after"])) if summary["after"] else [],
        }
        write_run_report(self.assembly, folder, summary)
        write_json(folder.summary_file, summary)  # last, since it marks the run as finished
        return summary

    def _evaluations(self) -> dict[str, Any]:
        assembly, evaluator, heads = self.assembly, self.evaluator, self.assembly.registry.heads
        samples = defaultdict(list)
        for sample in self.folder.read("samples"):
            if sample["phase"] != "train":
                samples[sample["phase"]].append(sample)
        if heads.folder and Manifest.read(heads.folder).refreshed_at:
            rescore_by_heads([*samples["before"], *samples["warm_start"]], assembly.scorer, heads)
        base = everything_tested(assembly, None)
        trained = everything_tested(assembly, self.folder.policy, as_trained(self.recipe, self.folder))
        with self.folder.updated_record() as record:
            number = record.count_try(self.trainer.step, try_hash(trained))
            record.violation_scores |= evaluator.violation_scores()
        stages = (
            {"warm_start": ("before", "warm_start"), "rl": ("warm_start", "after")}
            if samples["warm_start"]
            else {}
        )
        compare = partial(
            changes,
            constraints=assembly.constraints.values(),
            measures=evaluator.measures,
            confidence=self.recipe.confidence,
        )
        warm = samples["warm_start"]
        return {
            "before": evaluator.summarise(samples["before"], base, record, self._inherited),
            "warm_start": evaluator.summarise(warm, base | {"weights": "not kept"}, record, self._inherited)
            if warm
            else None,
            "after": evaluator.summarise(samples["after"], trained, record, record.trained_against, number),
            "examples": examples(samples, assembly.constraints.values()),
            "changes": {
                name: compare(samples[a], samples[b])
                for name, (a, b) in (stages | {"total": ("before", "after")}).items()
            },
        }
