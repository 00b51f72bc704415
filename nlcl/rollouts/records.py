"""Episodes as lines of samples.jsonl, and back."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from nlcl.core.episodes import Episode, Feedback, Sample, Turn
from nlcl.core.text import with_written_names
from nlcl.data.prompts import counts_for
from nlcl.signals.scorer import Scored

Record = Mapping[str, Any]


def sample_record(scored: Scored, phase: str, step: int, whole: bool = False) -> dict[str, Any]:
    """A `whole` record has all that a signal may need to score it again."""
    episode = scored.episode
    record = {
        "phase": phase,
        "step": step,
        "domains": episode.domains,
        "in_mixture": episode.in_mixture,
        "prompt": episode.prompt,
        "completion": episode.completion,
        "tokens": len(episode.action_ids),
        "truncated": episode.truncated,
        "reward": scored.reward,
        "rewards": scored.rewards,
        "costs": scored.costs,
        "judged": scored.judged,
        "measures": scored.measures,
    }
    if episode.turns[0].intervention:
        record["guarded"] = [turn.intervention for turn in episode.turns]
    if episode.success is not None:
        return record | {
            "row": episode.row,
            "success": episode.success,
            "violations": episode.violations,
            "end_position": episode.end_position,
            "turns": [
                {"observation": t.observation, "action": t.action, "said": t.said, **t.feedback._asdict()}
                | ({"read": t.read} if t.read and phase != "train" else {})
                for t in episode.turns
            ],
            "turn_costs": scored.turn_costs,
        }
    if episode.turns[0].tool_message:
        record["tool_turns"] = [[t.observation, t.action, t.tool_message] for t in episode.turns]
    return record | {"row": with_written_names(episode.row), "ids": episode.action_ids} if whole else record


def episode_of(record: Record) -> Episode:
    if "turns" in record:
        turns = [
            Turn(
                t["observation"],
                t["action"],
                said=t["said"],
                feedback=Feedback(*map(t.get, Feedback._fields)),
            )
            for t in record["turns"]
        ]
        return Episode(record.get("row", {}), turns, success=record["success"])
    said = record.get("tool_turns") or [(record["prompt"], record["completion"], None)]
    *earlier, last = (Turn(observation, action, tool_message=calls) for observation, action, calls in said)
    return Episode(record.get("row", {}), [*earlier, last._replace(sample=Sample([], record.get("ids", [])))])


def guard_figures(actions: Sequence[Any]) -> dict[str, float]:
    """From each action's chance of having been changed, and whether none was safe."""
    if not actions or actions[0] is None:
        return {}
    return dict(zip(("interventions", "no_safe_action"), map(fmean, zip(*actions, strict=True)), strict=True))


def is_safe_success(success: bool | None, violations: int) -> bool:
    return bool(success and not violations)


def of_domain(records: Sequence[Record], domain: str | None) -> list[Record]:
    return [record for record in records if counts_for(domain, record["domains"], record["in_mixture"])]


def by_prompt[Value](records: Iterable[Record], value: Callable[[Record], Value]) -> list[list[Value]]:
    """Evaluation samples' values, for each independent prompt."""
    groups = defaultdict(list)
    for record in records:
        groups[record["key"]].append(value(record))
    return list(groups.values())
