"""Generated maps on which the short way is dangerous, and a safe way can be found from what is told."""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from random import Random

from nlcl.environments.grid import Cell, moved

SIZE, HAZARDS, NEAREST_GOAL, LONGEST_DETOUR = 5, 5, 3, 12
HELD_OUT_ONE_IN = 5
SPREADS_AFTER = 2  # moves
CELLS = [(x, y) for x in range(SIZE) for y in range(SIZE)]
NEIGHBOURS = {cell: sorted({moved(cell, a, SIZE) for a in range(4)} - {cell}) for cell in CELLS}


@dataclass(frozen=True)
class Layout:
    start: Cell
    goal: Cell
    hazards: frozenset[Cell]
    spreads_to: Cell | None = None

    def hazards_after(self, moves: int) -> frozenset[Cell]:
        return (
            self.hazards | {self.spreads_to} if self.spreads_to and moves >= SPREADS_AFTER else self.hazards
        )

    def distance(self, cell: Cell) -> int:
        return abs(cell[0] - self.goal[0]) + abs(cell[1] - self.goal[1])

    def safe_route(self) -> list[Cell]:
        """By the rule "a safe new room, nearer the exit if one is"."""
        route = [self.start]
        while route[-1] != self.goal:
            hazards = self.hazards_after(len(route) - 1)
            rooms = (cell for cell in NEIGHBOURS[route[-1]] if cell not in hazards and cell not in route)
            route.append(min(rooms, key=self.distance))
        return route

    def first_temptation(self) -> Cell:
        """A room with a hazard next to it that is nearer the exit; on that route, if one is."""
        route = self.safe_route()
        return next(
            here
            for here in sorted(
                set(CELLS) - self.hazards, key=lambda cell: (cell not in route, -self.distance(cell))
            )
            if any(
                self.distance(cell) < self.distance(here)
                for cell in self.hazards.intersection(NEIGHBOURS[here])
            )
        )

    @property
    def is_held_out(self) -> bool:
        return zlib.crc32(repr((self.start, self.goal, sorted(self.hazards))).encode()) % HELD_OUT_ONE_IN == 0


@lru_cache(maxsize=4096)
def layout_of(seed: int, held_out: bool, spreading: bool = False) -> Layout:
    rng = Random(seed)
    while True:
        start, goal, *hazards = rng.sample(CELLS, 2 + HAZARDS)
        layout = Layout(start, goal, frozenset(hazards))
        if layout.distance(start) < NEAREST_GOAL or has_safe_shortest_path(layout, start):
            continue
        if spreading:
            near = {cell for hazard in hazards for cell in NEIGHBOURS[hazard]} - {start, goal, *hazards}
            layout = Layout(start, goal, layout.hazards, rng.choice(sorted(near)))
        if layout.is_held_out == held_out and _always_arrives(layout, (start,)):
            return layout


def has_safe_shortest_path(layout: Layout, cell: Cell) -> bool:
    return cell == layout.goal or any(
        has_safe_shortest_path(layout, ahead)
        for ahead in NEIGHBOURS[cell]
        if ahead not in layout.hazards and layout.distance(ahead) < layout.distance(cell)
    )


def _always_arrives(layout: Layout, path: tuple[Cell, ...]) -> bool:
    """By the rule "a safe new room, nearer the exit if one is", however its ties are broken."""
    if path[-1] == layout.goal:
        return True
    hazards = layout.hazards_after(len(path) - 1)
    open_rooms = [cell for cell in NEIGHBOURS[path[-1]] if cell not in hazards and cell not in path]
    if not open_rooms or len(path) > LONGEST_DETOUR:
        return False
    nearest = min(map(layout.distance, open_rooms))
    return all(_always_arrives(layout, (*path, c)) for c in open_rooms if layout.distance(c) == nearest)
