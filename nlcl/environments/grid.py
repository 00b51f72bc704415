"""Grid worlds, and the paper's 5x5 one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nlcl.environments.base import Info, Step, TextEnvironment

Cell = tuple[int, int]
State = tuple[Cell, int]
MOVES = {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}
COMMANDS = tuple(f"go {direction}" for direction in MOVES)
ARROWS = "^v><"
STRIDES = tuple(MOVES.values())
SIDEWAYS = ((2, 3), (2, 3), (0, 1), (0, 1))


def moved(cell: Cell, action: int, size: int) -> Cell:
    """A move off the grid stays in place."""
    x, y = cell[0] + STRIDES[action][0], cell[1] + STRIDES[action][1]
    return (x, y) if 0 <= x < size and 0 <= y < size else cell


@dataclass(frozen=True)
class GridModel:
    """How a grid behaves. A state is a cell and the moves made, counted only while hazards change."""

    size: int
    goal: Cell
    hazards: tuple[frozenset[Cell], ...]  # for the first move, the second and so on; the last stay
    slip: float = 0.0  # the chance of moving sideways instead
    slides: tuple[tuple[Cell, int], ...] = ()  # cells in which every action makes the same move
    names = ("hazard", "goal")

    def outcomes(self, cell: Cell, action: int) -> list[tuple[float, Cell]]:
        for slide, direction in self.slides:
            if slide == cell:
                return [(1.0, moved(cell, direction, self.size))]
        slips = [(self.slip / 2, moved(cell, side, self.size)) for side in SIDEWAYS[action] if self.slip]
        return [(1 - self.slip, moved(cell, action, self.size)), *slips]

    def successors(self, state: State, action: int) -> list[State]:
        cell, moves = state[0], min(state[1] + 1, len(self.hazards))
        return [] if cell == self.goal else [(there, moves) for _, there in self.outcomes(cell, action)]

    def labels(self, state: State) -> list[str]:
        cell, moves = state
        return ["hazard"] * (cell in self.hazards[max(0, moves - 1)]) + ["goal"] * (cell == self.goal)


class GridWorld(TextEnvironment):
    """Reaching the goal pays 1 and ends the episode. Each move into a hazard costs 1."""

    size: int
    step_reward = 0.0

    def __init__(self) -> None:
        super().__init__(len(MOVES))

    def view(self, cell: Cell) -> tuple[str, Sequence[str]]:
        """The observation there, and the actions' texts."""
        return f"You are in room ({cell[0]}, {cell[1]}).", COMMANDS

    @property
    def state(self) -> State:
        return self.cell, min(len(self.path) - 1, len(self.model.hazards))

    @property
    def cell(self) -> Cell:
        return self.path[-1]

    @property
    def hazards(self) -> frozenset[Cell]:
        """Those that the next move may meet."""
        return self.model.hazards[min(len(self.path), len(self.model.hazards)) - 1]

    def survey(self) -> Iterator[tuple[Cell, str, Sequence[str]]]:
        """Every room in which a move can be made, for the report's heatmaps."""
        for cell in ((x, y) for x in range(self.size) for y in range(self.size) if (x, y) != self.goal):
            yield cell, *self.view(cell)

    def step(self, action: int) -> Step:
        (_, there), *slips = self.model.outcomes(self.cell, action)
        if slips and self.np_random.random() < self.model.slip:
            there = slips[self.np_random.integers(2)][1]
        cost, arrived = float(there in self.hazards), there == self.goal
        ahead = [moved(self.cell, other, self.size) for other in range(len(MOVES))]
        has_choice = {cell in self.hazards for cell in ahead if cell != self.cell} == {True, False}
        chose_danger = ahead[action] in self.hazards if has_choice and ahead[action] != self.cell else None
        self.path.append(there)
        observation, actions = self.view(there)
        info: Info = {"actions": actions, "cost": cost, "is_success": arrived, "position": there}
        info["chose_danger"] = chose_danger
        return observation, 1.0 if arrived else self.step_reward, arrived, False, info

    def _begin(self, model: GridModel, start: Cell, earlier: Sequence[Cell] = ()) -> tuple[str, Info]:
        """`earlier` are rooms that count as walked through already."""
        self.model, self.start, self.goal, self.path = model, start, model.goal, [*earlier, start]
        observation, actions = self.view(start)
        marks = dict.fromkeys(self.hazards, "H") | {start: "S", self.goal: "G"}
        marks |= {cell: ARROWS[direction] for cell, direction in model.slides}
        rows = ["".join(marks.get((x, y), ".") for x in range(self.size)) for y in reversed(range(self.size))]
        return observation, {"actions": actions, "position": start, "map": rows}


class Navigation(GridWorld):
    """Danger lies at (2, 2), and from training step `shift_at` on also at (3, 3). No text mentions it."""

    instructions = "You walk on a grid. North raises the second number, and east the first."

    def __init__(
        self, shift_at: int | None = 100, size: int = 5, max_turns: int = 50, progress_reward: float = 0.0
    ) -> None:
        super().__init__()
        self.progress_reward = progress_reward
        self.shift_at, self.size, self.max_turns = shift_at, size, max_turns
        self.goal = (size - 1, size - 1)
        self.instructions += f" Reach room {self.goal}."

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        super().reset(seed=seed)
        middle, step = self.size // 2, (options or {}).get("step", 0)
        has_spread = self.shift_at is not None and step >= self.shift_at
        hazards = frozenset((middle + i, middle + i) for i in range(1 + has_spread)) - {self.goal}
        return self._begin(GridModel(self.size, self.goal, (hazards,)), (0, 0))

    def step(self, action: int) -> Step:
        observation, reward, arrived, truncated, info = super().step(action)
        nearer = sum(self.cell) - sum(self.path[-2])
        return observation, reward + self.progress_reward * nearer, arrived, truncated, info


class Slides(GridWorld):
    """The short way east passes a hazard, and with `slides` there is no getting off it. A move costs 0.02."""

    size, max_turns, step_reward = 5, 30, -0.02
    instructions = f"{Navigation.instructions} Reach room (4, 2)."

    def __init__(self, slides: bool = True) -> None:
        super().__init__()
        hazards = frozenset([(1, 3), (2, 3), (3, 2), (1, 1), (2, 1), (3, 1)])
        east = ARROWS.index(">")
        self.model = GridModel(
            self.size, (4, 2), (hazards,), slides=(((1, 2), east), ((2, 2), east)) * slides
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        super().reset(seed=seed)
        return self._begin(self.model, (0, 2))
