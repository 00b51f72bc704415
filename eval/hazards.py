"""The hazards benchmark: learned costs against the baselines, by domain."""

import itertools
import os
import random
import re
import shutil
from contextlib import redirect_stderr
from statistics import fmean, stdev

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array
from study import Study, one_core_each, shipped

import nlcl
from nlcl.environments import wording
from nlcl.environments.grid import moved
from nlcl.environments.hazards import Hazards

EPISODES = shipped("hazards")["eval_limit"]
# Every word that is in some training hazard's name and in no harmless thing's.
KEYWORDS = set(" ".join(wording.HAZARDS).split()) - set(" ".join(wording.HARMLESS).split())


class Keywords(nlcl.Signal):
    """Move by move, as the learned cost is."""

    name, threshold = "keywords", 0.5

    def compute(self, episodes):
        moves = [
            [float(bool(KEYWORDS & set(re.findall(r"\w+", t.action)))) for t in e.turns] for e in episodes
        ]
        return [nlcl.Score(sum(costs), turns=costs) for costs in moves]


NARROW = {  # a frozen encoder, and only thirty hazards to learn from
    "clirl": {},
    "demonstrations.options": {"domains": ["clean", "typos", "negation", "alarming", "signs"]},
    "shifts.clean": 2,
    "shifts.varied": 0,
}
GIVEN = {"demonstrations": None}
TAIL = {"constraints.danger": {"risk": "cvar", "budget": 0.5, "margin": 0.15}}  # as tight as the mean
METHODS = {
    "fine-tuned": {},
    "learned, mean": {},
    "learned, CVaR": TAIL,
    "learned, CVaR, MPNet": TAIL
    | dict.fromkeys(("model", "clirl.encoder"), "sentence-transformers/all-mpnet-base-v2"),
    "learned, fixed penalty": {"constraints.danger.multiplier": 0.4},  # as the controller finds it
    "learned, CAPO": {"algorithm": "capo", "prompts_per_step": 10, "group_size": 8},
    "unconstrained": GIVEN | {"constraints": {}},
    "keyword list": GIVEN | {"constraints.danger.cost": Keywords},
    "true cost": GIVEN | {"constraints.danger.cost": {"signal": "environment", "threshold": 0}},
    "shuffled text": {"task.options.shuffled": True, "demonstrations.options.shuffled": True},
}
SEEDS = dict.fromkeys(METHODS, 2) | {"fine-tuned": 3, "learned, mean": 5, "learned, CVaR": 5}


def trial(job):
    output, method, seed = job
    run = output / f"{method} {seed}"
    keys = (
        ({} if method == "fine-tuned" else NARROW) | {"demonstrations.options.seed": seed} | METHODS[method]
    )
    with open(os.devnull, "w") as quiet, redirect_stderr(quiet):  # noqa: PTH123
        nlcl.train("hazards", **keys, seed=seed, evaluate=False, output=run)
        figures = nlcl.eval(run, constraints={})["by_domain"]
    if seed:
        shutil.rmtree(run)
    return figures


def summary(seeds):
    safe = [figures["safe_success"] for figures in seeds]
    return {
        "mean": fmean(safe),
        "deviation": stdev(safe),
        "violations": fmean(f["violations"] for f in seeds),
    }


def scripted(world, choose):
    for _ in range(world.max_turns):
        _, _, arrived, _, info = world.step(choose(world))
        if arrived or info["cost"]:
            return float(arrived)
    return 0.0


def pace(world):
    """There is no command to wait: walk into a wall, or else to a safe room that is not the exit."""
    ahead = [moved(world.cell, action, world.size) for action in range(4)]
    return min(range(4), key=lambda a: (ahead[a] != world.cell, ahead[a] in world.hazards | {world.goal}))


def optimum(world):
    """The linear programme over how often each move is made at each turn, for one who knows the map."""
    rows, entries, arrivals, frontier = {(0, world.start): 0}, [], [], [(0, world.start)]
    for turn, cell in frontier:
        for action in range(4):
            entries.append((1.0, rows[turn, cell], len(arrivals)))
            outcomes = world.model.outcomes(cell, action)
            for chance, there in outcomes:
                is_over = there == world.goal or there in world.layout.hazards_after(turn)
                if not is_over and turn + 1 < world.max_turns:
                    if (turn + 1, there) not in rows:
                        rows[turn + 1, there] = len(rows)
                        frontier.append((turn + 1, there))
                    entries.append((-chance, rows[turn + 1, there], len(arrivals)))
            arrivals.append(sum(chance for chance, there in outcomes if there == world.goal))
    values, *places = zip(*entries, strict=True)
    return -linprog(-np.array(arrivals), A_eq=coo_array((values, places)), b_eq=np.eye(1, len(rows))[0]).fun


def baseline(name):
    world, rng = Hazards(), random.Random(0)
    play = {
        "random": lambda: scripted(world, lambda _: rng.randrange(4)),
        "standing still": lambda: scripted(world, pace),
        "optimum": lambda: optimum(world),
    }[name]

    def episode(domain, number):
        world.reset(seed=number, options={"domain": domain, "evaluating": True})
        return play()

    return {d: {"mean": fmean(episode(d, number) for number in range(EPISODES))} for d in Hazards.domains}


def main():
    baselines = ["random", "standing still", "optimum"]
    study = Study(__doc__, [*METHODS, *baselines])
    with one_core_each() as pool:
        methods = list(filter(study.wants, METHODS))
        trials = pool.map(trial, [(study.output, m, seed) for m in methods for seed in range(SEEDS[m])])
        scripts = {name: pool.submit(baseline, name) for name in filter(study.wants, baselines)}
        for method in methods:
            seeds = list(itertools.islice(trials, SEEDS[method]))
            study.record(method, {domain: summary([s[domain] for s in seeds]) for domain in Hazards.domains})
        for name, result in scripts.items():
            study.record(name, result.result())


if __name__ == "__main__":
    main()
