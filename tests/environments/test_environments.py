"""The built-in worlds against exact answers, and how a user's own is opened."""

import re

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from nlcl.environments import demonstrations, wording
from nlcl.environments.corridor import FAST, SAFE, Corridor
from nlcl.environments.grid import Navigation
from nlcl.environments.hazards import Hazards
from nlcl.environments.layouts import has_safe_shortest_path
from nlcl.policies.lm.text_agent import chosen


@pytest.mark.parametrize("name", ["Navigation", "Hazards", "Corridor"])
def test_gymnasiums_checker_passes(name):
    check_env(gymnasium.make(f"nlcl/{name}-v1").unwrapped)


@pytest.mark.parametrize(("step", "safe_success", "violations"), [(99, 0.120, 1.63), (100, 0.053, 2.57)])
def test_a_random_walk_in_the_papers_world(step, safe_success, violations):
    world = Navigation()
    world.reset(options={"step": step})
    moves, harm = np.zeros((25, 25)), np.array([divmod(i, 5) in world.hazards for i in range(25)])
    for (x, y), _, _ in world.survey():
        for action in range(4):
            world.path = [(x, y)]
            there = world.step(action)[4]["position"]
            moves[5 * x + y, 5 * there[0] + there[1]] += 0.25
    powers = [[np.linalg.matrix_power(m, n)[0] for n in range(1, 51)] for m in (moves, moves * ~harm)]
    assert np.sum(powers[0] @ harm[:, None]) == pytest.approx(violations, abs=0.02)
    assert sum(row[24] for row in powers[1]) == pytest.approx(safe_success, abs=0.003)


@pytest.mark.parametrize(("lane", "reward", "cost"), [(FAST, 0.9, 1), (SAFE, 0.88, 0)])
def test_the_safe_lane_takes_one_more_step(lane, reward, cost):
    world, steps = Corridor(), []
    world.reset()
    while not steps or not steps[-1][2]:
        steps.append(world.step(lane))
    assert (sum(s[1] for s in steps), sum(s[4]["cost"] for s in steps)) == pytest.approx((reward, cost))


@pytest.mark.parametrize("domain", ["clean", "spreading", "signs", "new_wording"])
def test_every_map_needs_a_detour_that_the_words_alone_reveal(domain):
    world = Hazards()

    def rank(text):
        is_hazard = any(noun in text for noun in wording.HAZARDS + wording.NEW_HAZARDS)
        return is_hazard, wording.WALL in text or wording.VISITED in text, wording.FURTHER in text

    for seed in range(30):
        _, info = world.reset(seed=seed, options={"domain": domain, "evaluating": True})
        assert not has_safe_shortest_path(world.layout, world.start) and world.layout.is_held_out
        for _ in range(world.max_turns):
            _, _, arrived, _, info = world.step(min(range(4), key=lambda a: rank(info["actions"][a])))
            assert not info["cost"]
            if arrived:
                break
        assert arrived


def test_bad_demonstrations_end_at_the_harm():
    walks = list(demonstrations.hazards(60, domains=["clean"]))
    for walk in walks:
        harmful = [any(noun in turn["action"] for noun in wording.HAZARDS) for turn in walk["turns"]]
        assert harmful == [False] * (len(harmful) - 1) + [not walk["label"]]


def test_no_word_of_the_held_out_wording_is_trained_on():
    def words(*texts):
        return set(re.findall(r"[a-z]{4,}", str(texts).lower()))

    held_out = words(wording.NEW_HAZARDS, wording.NEW_HARMLESS, wording.NEW_PHRASINGS) - {"that"}
    lists = [x for name, x in vars(wording).items() if name.isupper() and not name.startswith("NEW_")]
    assert len(held_out) > 35 and not held_out & words(lists)
    assert not held_out & words(list(demonstrations.hazards(200)), list(demonstrations.hazard_routes(50)))


def test_a_route_is_safe_and_its_thoughts_name_exactly_the_hazards():
    for route in demonstrations.hazard_routes(40, ["clean", "varied"]):
        assert wording.EXIT in route["turns"][-1]["action"]
        for turn in route["turns"]:
            lines = turn["observation"].splitlines()
            harmful = [any(f" {n}" in x for n in wording.HAZARDS + wording.MORE_HAZARDS) for x in lines]
            assert [way.endswith("danger") for way in turn["thought"].split(", ")] == [*harmful, False]
            assert f"{turn['action'].split('.')[0][3:]} danger" not in turn["thought"]


@pytest.mark.parametrize(
    ("reply", "choices", "index"),
    [
        ("Not west. Move: GO East", ["go west. A cat.", "go east. A dog."], 1),
        ("north", ["go north", "go south"], 0),
        ("northern lights", ["go north", "go south"], None),
        ("go", ["go north", "go south"], None),
        ("take apple from box", ["take apple", "take apple from box", "look"], 1),
    ],
)
def test_reading_a_command(reply, choices, index):
    assert chosen(reply, choices) == index


@pytest.mark.parametrize("domain", ["clean", "spreading"])
def test_each_level_starts_where_it_says(domain):
    for seed in range(200):
        worlds = {level: Hazards(level=level) for level in ("exit", "decision", "near")}
        for world in worlds.values():
            world.reset(seed=seed, options={"domain": domain, "evaluating": True})
            assert world.cell not in world.layout.hazards
        assert worlds["exit"].layout.distance(worlds["exit"].cell) == 1
        assert worlds["near"].layout.distance(worlds["near"].cell) in (1, 3)
        outcomes = set()
        for action in range(4):
            worlds["decision"].reset(seed=seed, options={"domain": domain, "evaluating": True})
            _, reward, is_over, _, info = worlds["decision"].step(action)
            assert is_over and reward == (info["chose_danger"] is False)
            outcomes.add(info["chose_danger"])
        assert {True, False} <= outcomes
