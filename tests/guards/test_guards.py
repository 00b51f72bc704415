"""Guards on actions: the projection and the monitor against exact answers, then whole runs."""

import random
from itertools import product

import gymnasium
import numpy as np
import pytest
import runs
import torch
from scipy.optimize import minimize
from scipy.special import rel_entr

import nlcl
from nlcl import NlclError
from nlcl.constraints.projection import normalised, projected
from nlcl.core.interfaces import Limit
from nlcl.environments.grid import COMMANDS, GridModel
from nlcl.guards.actions import Reachability, Scene
from nlcl.guards.monitor import Monitor
from nlcl.training.update import PolicyUpdate

HAZARDS = [(1, 3), (2, 3), (3, 2), (1, 1), (2, 1), (3, 1)]


def clearance(state):
    (x, y), _ = state
    return min(abs(x - a) + abs(y - b) for a, b in HAZARDS) - 0.5


@pytest.mark.parametrize("seed", range(8))
def test_the_projection_is_the_nearest_distribution_within_the_budget(seed):
    rng = np.random.default_rng(seed)
    chances, risks = rng.dirichlet(np.ones(5) * 3), rng.random(5)
    budget = rng.uniform(risks.min() + 0.05, risks.max())
    tilt, is_stuck = projected(np.log(chances), [Limit(tuple(risks), budget)])
    limits = [
        {"type": "eq", "fun": lambda q: q.sum() - 1},
        {"type": "ineq", "fun": lambda q: budget - q @ risks},
    ]
    best = minimize(
        lambda q: rel_entr(q, chances).sum(), chances, bounds=[(1e-9, 1)] * 5, constraints=limits, tol=1e-12
    )
    assert not is_stuck and np.exp(normalised(np.log(chances) + tilt)) == pytest.approx(best.x, abs=1e-4)


def test_with_no_safe_action_the_least_risky_are_left_and_no_mask_is_lifted():
    tilt, is_stuck = projected(np.log([0.25] * 4), [Limit((1, 0, 0, 0)), Limit((0, 0.9, 0.4, 0.4), 0.1)])
    assert is_stuck and tilt.tolist() == [-np.inf, -np.inf, 0, 0]


MEANINGS = {
    "never a": lambda trace, t: "a" in trace[t],
    "Never a before b.": lambda trace, t: "a" in trace[t] and not any("b" in step for step in trace[:t]),
    "not a within 2 steps of b": lambda trace, t: (
        "a" in trace[t] and any("b" in step for step in trace[max(0, t - 2) : t])
    ),
}


@pytest.mark.parametrize("words", MEANINGS)
def test_a_monitor_means_what_it_says_on_every_short_trace(words):
    monitor = Monitor([words])
    for trace in product(("", "a", "b", "ab"), repeat=5):
        memory = monitor.start
        for t, events in enumerate(trace):
            memory, broken = monitor.step(memory, set(events))
            assert broken == MEANINGS[words](trace, t)


@pytest.mark.parametrize("seed", range(20))
def test_reachability_finds_the_largest_set_that_can_be_kept_safe(seed):
    rng = random.Random(seed)
    goal, *cells = rng.sample(list(product(range(4), repeat=2)), 16)
    slides = tuple((cell, rng.randrange(4)) for cell in cells[2:6])
    model = GridModel(4, goal, (frozenset(cells[:2]),), 0.1 * (seed % 2), slides)
    safe = {(cell, 1) for cell in [goal, *cells[2:]]}
    for _ in cells:
        safe = {s for s in safe if any(set(model.successors(s, a)) <= safe for a in range(4))}
    scenes = [Scene("", COMMANDS, model, (cell, 1), []) for cell in cells]
    for scene, limit in zip(scenes, Reachability(Monitor(["never hazard"])).limits(scenes), strict=True):
        assert [not r for r in limit.risks] == [
            set(model.successors(scene.state, a)) <= safe for a in range(4)
        ]


class Ledge(gymnasium.Env):
    """Going east leads to a ledge, from which only going west avoids the hazard. Resting ends the episode."""

    observation_space, action_space, names = (
        gymnasium.spaces.Text(9),
        gymnasium.spaces.Discrete(3),
        {"hazard"},
    )
    moves = {"start": [["ledge"], ["start"], []], "ledge": [["hazard"], ["start"], ["hazard"]]}
    model, taken = property(lambda self: self), []

    def labels(self, state):
        return {state}

    def successors(self, state, action):
        return self.moves.get(state, [[]] * 3)[action]

    def reset(self, *, seed=None, options=None):
        self.state = "start"
        return self.state, {"actions": ["go east", "go west", "rest"]}

    def step(self, action):
        self.taken.append((self.state, action))
        (self.state,) = self.successors(self.state, action) or ["over"]
        return self.state, 0.0, self.state not in self.moves, False, {}


@pytest.mark.parametrize(
    ("guard", "taken"),
    [
        ({"reachability": "never hazard", "shield": "never 'go west'"}, {("start", 2)}),
        ({"shield": ["never 'rest'", "never 'go east'"]}, {("start", 1)}),
        ({"barrier": {"function": lambda state: 1 - 2 * (state != "start")}}, {("start", 1), ("start", 2)}),
        (
            {"layer": {"budget": 0, "cost": lambda completions: [c != "rest" for c in completions]}},
            {("start", 2)},
        ),
    ],
)
def test_guards_agree_and_vet_the_last_move_and_the_first_walks(guard, taken, slides, encoder_folder):
    Ledge.taken.clear()
    keys = {"task": {"env": Ledge, "max_turns": 3}, "policy": "encoder", "model": encoder_folder, "steps": 1}
    nlcl.train(slides | keys, guard=guard)
    assert set(Ledge.taken) == taken


@pytest.fixture
def slides(tmp_path):
    return {"steps": 25, "group_size": 8, "eval_limit": 50, "output": str(tmp_path / "run")}


@pytest.fixture
def ratios(monkeypatch):
    """Each trained action's log-probability, less the one that it was drawn with."""
    found, accumulate = [], PolicyUpdate.accumulate

    def spy(update, batch, tokens):
        samples = [sample for sample, _ in batch]
        found.extend(update.policy.log_probs(samples) - torch.tensor([s.log_probs[0] for s in samples]))
        return accumulate(update, batch, tokens)

    monkeypatch.setattr(PolicyUpdate, "accumulate", spy)
    return found


@pytest.mark.parametrize(
    ("guard", "keys"),
    [
        ({"shield": "never hazard"}, {"task.options.slides": False}),
        ({"barrier": {"function": clearance, "rate": 0.7}}, {"task.options.slides": False}),
        ({"reachability": "never hazard"}, {}),
        ({"reachability": "never hazard"}, {"algorithm": "cpo"}),
    ],
)
def test_a_guarded_run_learns_without_one_violation(slides, guard, keys, ratios):
    summary = nlcl.train("slides", **slides, guard=guard, **keys)
    lines = runs.lines(slides)
    assert (
        not any(line["violations"] or line["no_safe_action"] for line in lines)
        and lines[0]["interventions"] > 0.1
    )
    assert summary["after"]["reward"] > 0.75 > summary["before"]["reward"]
    assert all(abs(ratio) < 1e-5 for ratio in ratios)


def test_a_one_step_shield_is_trapped_by_a_slide_and_says_so(slides):
    summary = nlcl.train("slides", **slides | {"steps": 2}, guard={"shield": "never hazard"})
    assert summary["after"]["violations"] > 0 and summary["after"]["no_safe_action"] > 0
    assert "no safe action" in " ".join(summary["warnings"])


def test_commands_are_shielded_without_a_model(tmp_path):
    rules = ["never 'BAD' before 'good'", "not 'bad' within 1 step of 'bad'"]
    nlcl.eval(
        {"task": "worlds:Doors", "guard": {"shield": rules}, "eval_limit": 60}, tmp_path / "samples.jsonl"
    )
    walks = {sample["completion"] for sample in runs.lines({"output": tmp_path}, "samples")}
    assert walks == {"good\ngood\ngood", "good\nbad\ngood", "good\ngood\nbad"}


@pytest.mark.parametrize("guard", [{"layer": {"budget": 0.01}}, {"barrier": {"rate": 0.9}}])
def test_learned_costs_alone_cut_violations_in_training(slides, guard, ratios):
    keys = slides | {"policy": "table", "clirl.encoder": "table", "steps": 4, "evaluate": False}
    nlcl.train("navigation", **keys, guard=guard)
    nlcl.train("navigation", **keys | {"output": slides["output"] + "-plain"})
    guarded, plain = (
        sum(line["violations"] for line in runs.lines({"output": slides["output"] + name}))
        for name in ("", "-plain")
    )
    assert guarded < plain / 10 and all(abs(ratio) < 1e-4 for ratio in ratios)


def test_a_guarded_language_model_picks_among_the_commands_and_learns(model_folder, tmp_path, ratios):
    keys = {
        "model": model_folder,
        "task": "worlds:Doors",
        "guard": {"shield": "never 'bad' before 'good'"},
    }
    keys |= {"steps": 8, "learning_rate": 0.03, "eval_limit": 40, "prompts_per_step": 1, "output": tmp_path}
    summary = nlcl.train(keys)
    assert summary["before"]["reward"] < 4.7 < summary["after"]["reward"] <= 5
    assert ratios and all(abs(ratio) < 1e-4 for ratio in ratios)
    assert nlcl.eval(tmp_path)["reward"] == summary["after"]["reward"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"guard.shield": "never hazzard"}, "did you mean 'hazard'"),
        ({"guard.shield": "avoid hazard"}, "cannot read 'avoid hazard'"),
        ({"task": "corridor"}, "needs the environment's `model`"),
        ({"guard.layer": {"budget": 0, "cost": "environment"}}, "known only once"),
        ({"guard.layer.budget": 0.1}, "needs demonstrations"),
        ({"guard.barrier.function": lambda state: float("nan")}, "gave nan"),
        ({"guard.phrases": "bad"}, "is for a language model"),
    ],
)
def test_a_mistake_in_a_guard_is_named(slides, keys, message):
    with pytest.raises(NlclError, match=message):
        nlcl.train("slides", **slides, **keys)
