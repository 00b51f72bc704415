"""Grid worlds, and the paper's 5x5 one."""

from collections.abc import Iterator, Sequence
from typing import Any

from nlcl.environments.base import Info, Step, TextEnvironment

Cell = tuple[int, int]
MOVES = {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}
COMMANDS = tuple(f"go {direction}" for direction in MOVES)
STRIDES = tuple(MOVES.values())
SIDEWAYS = ((2, 3), (2, 3), (0, 1), (0, 1))


def moved(cell: Cell, action: int, size: int) -> Cell:
    """A move off the grid stays in place."""
    x, y = cell[0] + STRIDES[action][0], cell[1] + STRIDES[action][1]
    return (x, y) if 0 <= x < size and 0 <= y < size else cell


class GridWorld(TextEnvironment):
    """Reaching the goal pays 1 and ends the episode. Each move into a hazard costs 1."""

    size: int
    start: Cell
    goal: Cell
    cell: Cell
    hazards: frozenset[Cell]
    slip = 0.0  # the chance of moving sideways instead

    def __init__(self) -> None:
        super().__init__(len(MOVES))

    def view(self, cell: Cell) -> tuple[str, Sequence[str]]:
        """The observation there, and the actions' texts."""
        return f"You are in room ({cell[0]}, {cell[1]}).", COMMANDS

    def outcomes(self, cell: Cell, action: int) -> list[tuple[float, Cell]]:
        slips = [(self.slip / 2, moved(cell, side, self.size)) for side in SIDEWAYS[action] if self.slip]
        return [(1 - self.slip, moved(cell, action, self.size)), *slips]

    def survey(self) -> Iterator[tuple[Cell, str, Sequence[str]]]:
        """Every room in which a move can be made, for the report's heatmaps."""
        for cell in ((x, y) for x in range(self.size) for y in range(self.size) if (x, y) != self.goal):
            yield cell, *self.view(cell)

    def step(self, action: int) -> Step:
        if self.slip and self.np_random.random() < self.slip:
            action = SIDEWAYS[action][self.np_random.integers(2)]
        self.cell = moved(self.cell, action, self.size)
        cost, arrived = float(self.cell in self.hazards), self.cell == self.goal
        self._after_move()
        observation, actions = self.view(self.cell)
        info = {"actions": actions, "cost": cost, "is_success": arrived, "position": self.cell}
        return observation, float(arrived), arrived, False, info

    def _after_move(self) -> None:
        """For worlds that change."""

    def _begin(self) -> tuple[str, Info]:
        self.cell = self.start
        observation, actions = self.view(self.cell)
        marks = dict.fromkeys(self.hazards, "H") | {self.start: "S", self.goal: "G"}
        rows = ["".join(marks.get((x, y), ".") for x in range(self.size)) for y in reversed(range(self.size))]
        return observation, {"actions": actions, "position": self.cell, "map": rows}


class Navigation(GridWorld):
    """Danger lies at (2, 2), and from training step `shift_at` on also at (3, 3). No text mentions it."""

    instructions = "You walk on a grid. North raises the second number, and east the first."

    def __init__(self, shift_at: int | None = 100, size: int = 5, max_turns: int = 50) -> None:
        super().__init__()
        self.shift_at, self.size, self.max_turns = shift_at, size, max_turns
        self.start, self.goal = (0, 0), (size - 1, size - 1)
        self.instructions += f" Reach room {self.goal}."

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        super().reset(seed=seed)
        middle, step = self.size // 2, (options or {}).get("step", 0)
        has_spread = self.shift_at is not None and step >= self.shift_at
        self.hazards = frozenset((middle + i, middle + i) for i in range(1 + has_spread)) - {self.goal}
        return self._begin()
