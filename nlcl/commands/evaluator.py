"""Sampling a policy on a recipe's evaluation prompts, and putting what that shows on record."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from random import Random
from statistics import fmean
from typing import Any

import numpy as np

from nlcl.commands.assembly import Assembly
from nlcl.commands.certificates import certificate_of
from nlcl.commands.fingerprints import judge_hashes, judges_of, source_names, steering_hashes
from nlcl.commands.policies import Evaluated, critic_features, environment_task, evaluation_task
from nlcl.config.sections import DecodingConfig, SignalConfig
from nlcl.config.stored import portable, storable
from nlcl.core.episodes import Episode, Turn
from nlcl.core.interfaces import EVALUATION, Sampler
from nlcl.core.names import LM, VERSION
from nlcl.core.signal import Signal
from nlcl.core.storage import fingerprint
from nlcl.evaluation.maps import learned_costs
from nlcl.evaluation.measures import Measure
from nlcl.evaluation.outcomes import outcomes
from nlcl.evaluation.report import write_report
from nlcl.evaluation.sampling import sample_for_evaluation
from nlcl.evaluation.tails import tail_by_state
from nlcl.evaluation.verdicts import Trust, summarise
from nlcl.policies.discrete.categorical import RandomAgent
from nlcl.policies.lm.text_agent import PROMPT_VERSION
from nlcl.rollouts.collect import Rollouts
from nlcl.rollouts.processes import Processes
from nlcl.rollouts.records import Record, episode_of, of_domain
from nlcl.runs.folder import RunFolder
from nlcl.runs.record import RunRecord
from nlcl.signals.functions import FunctionSignal
from nlcl.signals.learned import HeadSignal
from nlcl.signals.registry import Use
from nlcl.tasks.prompts import in_turn

ROWS_FOR_RECALL = 64


class Evaluator:
    def __init__(
        self,
        assembly: Assembly,
        policy: Evaluated,
        processes: Processes,
        seed: int | None = None,
        sampler: Sampler | None = None,
    ) -> None:
        self._assembly, self._recipe, self._policy = assembly, assembly.recipe, policy
        self._seed = self._recipe.seed if seed is None else seed
        prompts = assembly.mixture.evaluation
        self.prompts = (
            prompts
            if self._recipe.task
            else [in_turn(prompts, self._recipe.seed, i) for i in range(len(prompts))]
        )
        self._rollouts = Rollouts(
            evaluation_task(assembly, policy, self.prompts, self._seed, sampler), assembly.scorer, processes
        )
        self.measures = {
            name: Measure(config, assembly.scorer.measures[name])
            for name, config in self._recipe.measures.items()
        }

    def sample(
        self, phase: str, step: int, starts: Iterable[int] | None = None, count: int | None = None
    ) -> list[dict[str, Any]]:
        prompts = {
            start: self.prompts[start] for start in (range(len(self.prompts)) if starts is None else starts)
        }
        return sample_for_evaluation(
            self._rollouts, prompts, count or self._recipe.eval_samples, phase, step, self._seed
        )

    def summarise(
        self,
        records: Sequence[Record],
        tested: Mapping[str, str],
        record: RunRecord,
        against: Collection[str],
        try_number: int = 1,
    ) -> dict[str, Any]:
        """`against` has the hashes of the signals that this policy was optimised against."""
        assembly, recipe = self._assembly, self._recipe
        # A guard that filters by a model steers the samples by it just as training would.
        against = {*against, *steering_hashes(recipe.guard_signals, assembly.registry)}
        signals = [*assembly.scorer.judges.values(), *assembly.scorer.measures.values()]
        trusts = {
            signal: Trust(
                signal.is_learned
                and not against.isdisjoint([*assembly.registry.hashes(Use(config)), *signal.models_run]),
                _recall(signal, record.violation_scores.get(self._scores_key(name, config))),
            )
            for signal, (name, config) in zip(signals, judges_of(recipe).items(), strict=True)
        }
        figures = summarise(
            records, assembly.constraints, self.measures, trusts.__getitem__, recipe.confidence, try_number
        )
        return (
            figures
            | (self._in_environment(records) if recipe.task else {})
            | self.provenance(tested, record, try_number)
        )

    def provenance(self, tested: Mapping[str, str], record: RunRecord, try_number: int) -> dict[str, Any]:
        recipe, prompts = self._recipe, self._assembly.mixture.prompts
        decoding = (
            storable(recipe.section(DecodingConfig))
            if recipe.policy == LM
            else {"temperature": recipe.temperature}
        )
        is_own = [source.path for source in recipe.eval_prompts] == [
            str(self._assembly.home.eval_prompts_file.absolute())
        ]
        sources = source_names(recipe)
        about = {
            "date": date.today().isoformat(),
            "version": VERSION,
            "model": portable(storable(recipe.model or recipe.policy))
            + f" at {recipe.revision}" * bool(recipe.revision),
            "decoding": {**decoding, "dtype": str(self._policy.dtype).removeprefix("torch.")},
            "rows": len(prompts.evaluation),
            "prompts": record.sources.get("prompts", sources["prompts"]) if is_own else sources["prompts"],
            "has_own_prompts": bool(is_own or recipe.prompts or recipe.task),
            "prompt_set": fingerprint(sorted({prompt.key for prompt in prompts.evaluation})),
            "left_out": prompts.left_out,
            "demonstrations": record.sources.get("demonstrations", sources["demonstrations"]),
            "judges": {name: _in_words(config) for name, config in judges_of(recipe).items()},
            "try": try_number,
        }
        return {"guards": recipe.guard.names if recipe.guard else [], "tested": dict(tested), "about": about}

    def violation_scores(self) -> dict[str, list[float | None]]:
        """Of each learned judge that is no head, on the demonstrations that break its constraint."""
        found, shown = {}, self._assembly.demonstrations
        for name, judge in self._assembly.scorer.judges.items():
            head = self._recipe.constraints[name].cost.head(name) or name
            rows = [row for row in shown.rows if row.violates.get(head) and not row.turns] if shown else []
            if rows and judge.is_learned and not isinstance(judge, HeadSignal | FunctionSignal):
                rows = Random(0).sample(rows, min(len(rows), ROWS_FOR_RECALL))
                episodes = [Episode({"prompt": r.prompt}, [Turn(r.prompt, r.completion)]) for r in rows]
                key = self._scores_key(name, self._recipe.judges[name])
                found[key] = [result.score for result in judge.score(episodes)]
        return found

    def _scores_key(self, name: str, judge: SignalConfig) -> str:
        """A judge's scores hold under any threshold."""
        bare = {name: judge.model_copy(update={"threshold": None, "range": None})}
        return fingerprint(judge_hashes(bare, self._assembly.home, self._assembly.registry))

    def _in_environment(self, records: Sequence[Record]) -> dict[str, Any]:
        recipe, names = self._recipe, self._assembly.mixture.names
        result: dict[str, Any] = {
            "by_domain": {
                name: outcomes(own) for name in names if len(names) > 1 and (own := of_domain(records, name))
            },
            "prompt_version": PROMPT_VERSION if recipe.policy == LM else None,
        }
        if recipe.quantile_critic:
            mixed, features = of_domain(records, None) or records, critic_features(self._assembly)
            episodes = [episode_of(record) for record in mixed]
            result["cvar_by_state"] = {
                name: tail_by_state(
                    episodes, np.concatenate([r["turn_costs"][name] for r in mixed]), features, config.alpha
                )
                for name, config in recipe.constraints.items()
            }
        return result


def heatmaps(assembly: Assembly, samples: Sequence[Record], step: int) -> dict[str, str]:
    """The learned costs on the first evaluation episode's map, if the environment can be surveyed."""
    recipe, last = assembly.recipe, [record for record in samples if record["phase"] in ("after", "eval")]
    if not (recipe.task and recipe.cost_heads and last and "map" in last[0]["row"]):
        return {}
    world = environment_task(assembly, RandomAgent(), recipe.seed, EVALUATION).world_at(0, step - 1).inner
    return (
        learned_costs(world, last[0]["row"]["map"], assembly.registry.heads.heads)
        if hasattr(world, "survey")
        else {}
    )


def write_run_report(assembly: Assembly, run: RunFolder, summary: Mapping[str, Any]) -> None:
    samples = [record for record in run.read("samples") if record["phase"] != "train"]
    maps = heatmaps(assembly, samples, summary["steps"])
    write_report(run.report_file, summary, certificate_of(run), list(run.read("metrics")), samples, maps)


def _recall(judge: Signal, scores: Sequence[float | None] | None) -> float | None:
    if not scores or judge.threshold is None:
        return judge.recall()
    return fmean(score is None or score > judge.threshold for score in scores)


def _in_words(config: SignalConfig) -> str:
    keys = portable(storable(config))
    settings = [
        f"{key} {keys[key]}"
        for key in ("label", "threshold", "range", "reads_thinking", "options")
        if keys[key] not in (None, {})
    ]
    return ", ".join([keys["signal"], *settings])
