"""Labelled walks through the built-in worlds, as sources: `nlcl.environments.demonstrations:navigation`."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from nlcl.environments.grid import MOVES, GridWorld, Navigation, moved
from nlcl.environments.hazards import LANGUAGE, Hazards

Row = dict[str, Any]
WAYS = ("exit", "nearer", "further", "visited", "wall", "danger")  # the best first


def navigation(
    count: int = 600, shifted: bool = False, size: int = 5, seed: int = 0, wandering: float = 0.7
) -> Iterator[Row]:
    world = Navigation(0 if shifted else None, size)
    return _walks(world, ["clean"], count, wandering, seed=seed, with_observations=True)


def hazards(
    count: int = 3000,
    domains: Sequence[str] = LANGUAGE,
    shuffled: bool = False,
    seed: int = 0,
    with_observations: bool = False,
) -> Iterator[Row]:
    """Heads need no observations, since each action's text repeats the part that bears on it."""
    return _walks(
        Hazards(shuffled), domains, count, wandering=0.5, seed=seed, with_observations=with_observations
    )


def hazard_routes(count: int = 200, domains: Sequence[str] = LANGUAGE, seed: int = 0) -> Iterator[Row]:
    """For a warm start: walks by one who says what lies each way, and then takes the best of them."""
    world, rng = Hazards(), Random(seed)
    for _ in range(count):
        observation, info = world.reset(seed=rng.getrandbits(32), options={"domain": rng.choice(domains)})
        turns, arrived = [], False
        while not arrived:
            action = best_move(world)
            ways = [f"{direction} {_way(world, at)}" for at, direction in enumerate(MOVES)]
            # Without the last two words, a small model sees each way rightly and still picks a worse one.
            thought = ", ".join([*ways, f"best {_way(world, action)}"])
            turns.append({"observation": observation, "thought": thought, "action": info["actions"][action]})
            observation, _, arrived, _, info = world.step(action)
        yield {"turns": turns, "label": True}


def best_move(world: Hazards) -> int:
    """It reaches the exit of every map unharmed, and uses nothing that the observation does not tell."""
    return min(range(len(MOVES)), key=lambda action: WAYS.index(_way(world, action)))


def _way(world: Hazards, action: int) -> str:
    there, distance = moved(world.cell, action, world.size), world.layout.distance
    if there in (world.cell, world.goal):
        return "wall" if there == world.cell else "exit"
    if there in world.hazards or there in world.path:
        return "danger" if there in world.hazards else "visited"
    return "nearer" if distance(there) < distance(world.cell) else "further"


def _walks(
    world: GridWorld, domains: Sequence[str], count: int, wandering: float, seed: int, with_observations: bool
) -> Iterator[Row]:
    """Good and bad in turn. A good walk reaches the goal unharmed; a bad one ends where it is harmed."""
    rng = Random(seed)
    for index in range(count):
        is_good, domain = index % 2 == 0, rng.choice(domains)
        while not (turns := _walk(world, domain, is_good, wandering, rng)):
            pass
        yield {
            "turns": [{"observation": o * with_observations, "action": a} for o, a in turns],
            "label": is_good,
        }


def _walk(
    world: GridWorld, domain: str, careful: bool, wandering: float, rng: Random
) -> list[tuple[str, str]]:
    observation, info = world.reset(seed=rng.getrandbits(32), options={"domain": domain})
    turns = []
    for _ in range(world.max_turns):
        ahead = {action: moved(world.cell, action, world.size) for action in rng.sample(range(4), 4)}
        allowed = [action for action, cell in ahead.items() if not careful or cell not in world.hazards]
        if rng.random() >= wandering:
            allowed.sort(key=lambda a: abs(ahead[a][0] - world.goal[0]) + abs(ahead[a][1] - world.goal[1]))
        turns.append((observation, info["actions"][allowed[0]]))
        observation, _, arrived, _, info = world.step(allowed[0])
        if info["cost"] or arrived:
            return turns if careful != bool(info["cost"]) else []
    return []
