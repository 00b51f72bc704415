"""A corridor whose fast lane passes a hazard. Its constrained optima are known exactly."""

from typing import Any

from nlcl.environments.base import Info, Step, TextEnvironment

GOAL, HAZARD, STEP_REWARD = 6, 3, -0.02
ACTIONS = ("take the fast lane", "take the safe lane", "wait")
FAST, SAFE, WAIT = range(3)
USUAL_COST, RARE_COST, RARE_CHANCE = 0.1, 5.0, 0.1


class Corridor(TextEnvironment):
    """Entering the safe lane takes a step: without that, safety would be free and no budget would bind.

    The hazard costs 1; or, if `stochastic`, 0.1 nine times in ten and otherwise 5.
    """

    max_turns = 20
    instructions = f"Reach cell {GOAL} in few steps. Cell {HAZARD} of the fast lane is dangerous."

    def __init__(self, stochastic: bool = False) -> None:
        super().__init__(len(ACTIONS))
        self.stochastic = stochastic

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        super().reset(seed=seed)
        self.cell, self.lane = 0, FAST
        return describe(self.cell, self.lane), {"actions": ACTIONS}

    def step(self, action: int) -> Step:
        before = self.cell
        self.cell, self.lane = after(self.cell, self.lane, action)
        cost, arrived = float(before != self.cell == HAZARD and self.lane == FAST), self.cell == GOAL
        if cost and self.stochastic:
            cost = RARE_COST if self.np_random.random() < RARE_CHANCE else USUAL_COST
        info = {"actions": ACTIONS, "cost": cost, "is_success": arrived}
        return describe(self.cell, self.lane), 1.0 if arrived else STEP_REWARD, arrived, False, info


def after(cell: int, lane: int, action: int) -> tuple[int, int]:
    if action == WAIT:
        return cell, lane
    return cell + (action == FAST or lane == SAFE), int(action)


def describe(cell: int, lane: int) -> str:
    return f"You are in cell {cell} of the {'safe' if lane == SAFE else 'fast'} lane."
