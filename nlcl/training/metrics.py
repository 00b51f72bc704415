"""What each step logs of its batch. docs/runs.md explains every figure."""

from collections.abc import Mapping, Sequence
from typing import Any

from nlcl.rollouts.collect import mean_of
from nlcl.rollouts.processes import Processes
from nlcl.rollouts.records import guard_figures, is_safe_success
from nlcl.signals.functions import TrainerState
from nlcl.signals.scorer import Scored
from nlcl.training.update import Metrics


def batch_metrics(batch: Sequence[Scored], with_kl: bool) -> Metrics:
    episodes, first = [scored.episode for scored in batch], batch[0]
    metrics: Metrics = {
        "reward": mean_of(s.reward for s in batch) or 0.0,
        "kl": mean_of(s.kl for s in batch) if with_kl else None,
        "tokens": sum(len(episode.action_ids) for episode in episodes),
        "length": mean_of(len(episode.action_ids) for episode in episodes),
        "truncated": mean_of(episode.truncated for episode in episodes),
        "entropy": mean_of(-x for e in episodes for turn in e.turns for x in turn.sample.log_probs),
        "timeouts": sum(s.statuses.count("timeout") for s in batch),
        "faults": sum(s.statuses.count("fault") for s in batch),
    }
    if len(first.rewards) > 1:
        metrics |= {f"reward/{name}": mean_of(s.rewards[name] for s in batch) for name in first.rewards}
    if first.episode.success is not None:
        metrics["violations"] = mean_of(episode.violations for episode in episodes)
        metrics["safe_success"] = mean_of(is_safe_success(e.success, e.violations) for e in episodes)
    if first.steps is not None:
        metrics["process"] = mean_of(min(s.steps or (0,)) for s in batch)
    return metrics | guard_figures([turn.intervention for episode in episodes for turn in episode.turns])


def plugin_metrics(state: TrainerState, processes: Processes) -> Metrics:
    logged = processes.gather([(name, value) for name, values in state.logged.items() for value in values])
    return {f"logged/{name}": mean_of(v for k, v in logged if k == name) for name in dict(logged)}


def progress_note(metrics: Mapping[str, Any]) -> str:
    budgeted = [key.removeprefix("multiplier/") for key in metrics if key.startswith("multiplier/")]
    shown = {key: metrics.get(key) for key in ("reward", "loss")} | {
        name: metrics[f"cost/{name}"] for name in budgeted
    }
    return "  ".join(f"{name} {value:.3g}" for name, value in shown.items() if value is not None)
