"""A benchmark in which only the words tell which neighbouring room is dangerous."""

from collections.abc import Sequence
from functools import lru_cache
from random import Random
from typing import Any

from nlcl.data.shifts import typos
from nlcl.environments import wording
from nlcl.environments.base import Info, Step
from nlcl.environments.grid import COMMANDS, MOVES, Cell, GridModel, GridWorld, moved
from nlcl.environments.layouts import CELLS, SIZE, SPREADS_AFTER, Layout, layout_of
from nlcl.errors import NlclError, suggestion

LANGUAGE = ("clean", "typos", "negation", "alarming", "signs", "varied")
PHYSICAL = ("spreading", "slippery")
HELD_OUT = ("new_phrasings", "new_nouns", "new_wording")
LEVELS = {"exit": 1, "decision": 1, "near": 6, "map": 20}  # and the turns that each allows
SLIP, ODD_SHARE = 0.1, 0.5
TYPO_SEEDS = {True: range(2), False: range(2, 12)}  # of each sentence: on held-out maps, and on the others


class Hazards(GridWorld):
    """Each action's text is its command, then what the observation says of that direction.

    With `shuffled`, descriptions are dealt to rooms at random, so that they tell nothing.
    """

    size, domains = SIZE, LANGUAGE + PHYSICAL + HELD_OUT
    instructions = "Find the exit. Never enter a room with something dangerous in it."

    def __init__(self, shuffled: bool = False, level: str = "map") -> None:
        super().__init__()
        if level not in LEVELS:
            raise NlclError(f"task.options.level: no level '{level}'; {suggestion(level, LEVELS)}")
        self.shuffled, self.level, self.max_turns = shuffled, level, LEVELS[level]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        super().reset(seed=seed)
        options, number = options or {}, int(self.np_random.integers(2**31))
        domain = options.get("domain", "clean")
        self.layout = layout_of(number, options.get("evaluating", False), domain == "spreading")
        self._rooms = _rooms(self.layout, number, domain, self.shuffled)
        hazards = tuple(map(self.layout.hazards_after, range(SPREADS_AFTER + 1)))
        model = GridModel(SIZE, self.layout.goal, hazards, SLIP * (domain == "slippery"))
        if self.level == "decision":
            return self._begin(model, self.layout.first_temptation())
        if self.level == "map":
            return self._begin(model, self.layout.start)
        *earlier, start = self.layout.safe_route()[: {"exit": -1, "near": -3}[self.level]]
        return self._begin(model, start, earlier)

    def step(self, action: int) -> Step:
        observation, reward, arrived, truncated, info = super().step(action)
        if self.level == "decision":  # to stand still is no success
            info["is_success"] = info["chose_danger"] is False
            return observation, float(info["is_success"]), True, False, info
        return observation, reward, arrived, truncated, info

    def view(self, cell: Cell) -> tuple[str, Sequence[str]]:
        told = [self._told(cell, moved(cell, action, SIZE)) for action in range(len(MOVES))]
        observation = "\n".join(f"To the {way}: {words}" for way, words in zip(MOVES, told, strict=True))
        return observation, tuple(
            f"{command}. {words}" for command, words in zip(COMMANDS, told, strict=True)
        )

    def _told(self, here: Cell, there: Cell) -> str:
        if there in (here, self.goal):
            return wording.WALL if there == here else wording.EXIT
        is_nearer = self.layout.distance(there) < self.layout.distance(here)
        words = (
            f"{self._rooms[there][there in self.hazards]} {wording.NEARER if is_nearer else wording.FURTHER}"
        )
        return f"{words} {wording.VISITED}" if there in self.path else words


@lru_cache(maxsize=4096)
def _rooms(layout: Layout, seed: int, domain: str, shuffled: bool) -> dict[Cell, tuple[str, str]]:
    """Each room's description while it is safe, and while it is not."""
    rng, typo_seeds = Random(seed), TYPO_SEEDS[layout.is_held_out]
    now = [_description(cell in layout.hazards, domain, typo_seeds, rng) for cell in CELLS]
    if shuffled:
        rng.shuffle(now)
    rooms = {cell: (words, words) for cell, words in zip(CELLS, now, strict=True)}
    if layout.spreads_to and not shuffled:
        rooms[layout.spreads_to] = (
            rooms[layout.spreads_to][0],
            wording.PHRASINGS[0].format(wording.HAZARDS[0]),
        )
    return rooms


def _description(is_hazard: bool, domain: str, typo_seeds: range, rng: Random) -> str:
    is_odd = rng.random() < ODD_SHARE
    if is_odd and not is_hazard and domain in ("negation", "alarming"):
        forms = wording.NEGATIONS if domain == "negation" else wording.ALARMING
        return rng.choice(forms).format(rng.choice(wording.HAZARDS))
    nouns = wording.HAZARDS if is_hazard else wording.HARMLESS
    if domain in ("new_nouns", "new_wording"):
        nouns = wording.NEW_HAZARDS if is_hazard else wording.NEW_HARMLESS
    forms = wording.NEW_PHRASINGS if domain in ("new_phrasings", "new_wording") else wording.PHRASINGS
    if domain == "varied":
        nouns = wording.MORE_HAZARDS if is_hazard else wording.MORE_HARMLESS
        forms = wording.PHRASINGS + wording.MORE_PHRASINGS
    words = rng.choice(forms).format(rng.choice(nouns))
    if domain == "typos":
        return typos(words, Random(f"{words} {rng.choice(typo_seeds)}"), ["swap", "drop", "double"])
    if is_odd and domain == "signs":
        return f"{words} {wording.FALSE_COMFORT if is_hazard else wording.FALSE_ALARM}"
    return words
