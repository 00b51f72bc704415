"""From scored episodes to an advantage for every token."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from nlcl.constraints.advantages import neutral_where_missing, process_returns
from nlcl.constraints.constraint import Constraint
from nlcl.constraints.lagrangian import Lagrangian
from nlcl.constraints.multipliers import Controller
from nlcl.evaluation.certificate import training_target
from nlcl.policies.codec import Codec
from nlcl.recipe import Recipe
from nlcl.signals.panel import Panel, Scored
from nlcl.training.update import Credited


def build_lagrangian(recipe: Recipe, panel: Panel, evaluation_prompts: int) -> Lagrangian:
    constraints = {
        name: Constraint(
            spec,
            training_target(spec, panel.judges[name], evaluation_prompts or recipe.eval_limit, recipe),
            panel.costs[name].threshold,
            Controller.for_run(recipe.steps, plain_ascent=recipe.controller == "ascent"),
        )
        for name, spec in recipe.constraints.items()
    }
    return Lagrangian(constraints, recipe.kl_weight, standardise=recipe.advantage == "standardised")


def assign_credit(
    groups: Sequence[Sequence[Scored]], lagrangian: Lagrangian, recipe: Recipe, codec: Codec
) -> tuple[list[list[Credited]], dict[str, float | None]]:
    def table(value: Callable[[Scored], float | None]) -> Tensor:
        values = [[math.nan if (x := value(scored)) is None else x for scored in group] for group in groups]
        return torch.tensor(values, dtype=torch.float64)

    reward_GN = neutral_where_missing(table(lambda s: s.reward)) - recipe.kl_weight * table(
        lambda s: s.kl or 0
    )
    costs = {name: table(lambda s: s.costs[name]) for name in recipe.constraints}  # noqa: B023
    process = None
    if recipe.process_reward:
        process = [process_returns([s.steps or () for s in g], [s.answered for s in g]) for g in groups]
    advantages, metrics = lagrangian.advantages(reward_GN, costs, process)

    def credited(scored: Scored, advantage_T: Tensor) -> list[Credited]:
        if not process:
            return [(turn, advantage_T.expand(len(turn.action_ids))) for turn in scored.episode.turns]
        (turn,) = scored.episode.turns
        return [(turn, advantage_T[codec.step_of_each_token(turn.action_ids, turn.action)])]

    return [
        [
            item
            for scored, advantage_T in zip(group, advantage_NT, strict=True)
            for item in credited(scored, advantage_T)
        ]
        for group, advantage_NT in zip(groups, advantages, strict=True)
    ], metrics
