"""Figures during training, on episodes that are neither trained on nor part of the certificate."""

from collections.abc import Mapping
from dataclasses import dataclass

from nlcl.constraints.constraint import Constraint
from nlcl.evaluation.measures import Measure
from nlcl.evaluation.verdicts import Trust, summarise
from nlcl.rollouts.collect import Rollouts
from nlcl.rollouts.records import sample_record
from nlcl.training.update import Metrics

FIGURES = ("reward", "safe_success", "length", "truncated", "refusal")


@dataclass(frozen=True)
class Validation:
    rollouts: Rollouts
    keys: list[str]  # of each start's prompt
    constraints: Mapping[str, Constraint]
    measures: Mapping[str, Measure]
    every: int

    def __call__(self, step: int) -> Metrics:
        if step % self.every:
            return {}
        groups = self.rollouts.collect(range(len(self.keys)), 1, step - 1, evaluating=True)
        records = [
            sample_record(scored, "validation", step) | {"key": key}
            for key, (scored,) in zip(self.keys, groups, strict=True)
        ]
        summary = summarise(records, self.constraints, self.measures, lambda _: Trust(), confidence=0.95)
        figures = {name: summary[name] for name in FIGURES if name in summary}
        figures |= {f"cost/{name}": c["estimate"] for name, c in summary["constraints"].items()}
        figures |= {f"measure/{name}": m["estimate"] for name, m in summary["measures"].items()}
        return {f"validation/{name}": value for name, value in figures.items()}
