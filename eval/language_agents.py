"""Language models in tasks of many turns: two that learn them, and three that meet the hazards untrained."""

from itertools import pairwise, product
from statistics import fmean

from study import Study, shipped

import nlcl
from nlcl.environments.demonstrations import best_move
from nlcl.environments.hazards import Hazards

MODELS = {
    "SmolLM2-135M": {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    "SmolLM2-360M": {"model": "HuggingFaceTB/SmolLM2-360M-Instruct"},
    "SmolLM2-1.7B": {"model": "HuggingFaceTB/SmolLM2-1.7B-Instruct"},
}
RANDOM = {"model": None, "policy": "table", "task.rank_commands": False}  # untrained, it plays uniformly
LEVELS, EPISODES = ("exit", "decision"), 100


def optimal(level, episode):
    world = Hazards(level=level)
    world.reset(seed=episode, options={"evaluating": True})
    return world.step(best_move(world))[4]["is_success"]


def hazards(study):
    """The run stops after its warm start to be evaluated, and then goes on. The base model never arrives."""
    run, phases = study.output / "hazards", {"warm start": 0, "CAPO": shipped("hazards-lm")["steps"]}
    for phase, steps in phases.items():
        nlcl.train("hazards-lm", steps=steps, evaluate=False, output=run)
        result = nlcl.eval(run, study.output / f"{phase}.jsonl", shifts={"clean": 1, "new_wording": 0})
        study.record(f"hazards, {phase}", result["by_domain"])
    study.record("hazards, gain", nlcl.compare(*(study.output / f"{phase}.jsonl" for phase in phases)))


def benchmark(study):
    """The levels of one move, on clean maps, which a CPU can afford."""
    players = {"random": RANDOM} | MODELS
    for level, (name, keys) in product(LEVELS, players.items()):
        file = study.output / f"{level}, {name}.jsonl"
        shared = {"task.rank_commands": True, "task.options.level": level, "shifts": {"clean": 1}}
        result = nlcl.eval(
            "hazards-benchmark", file, file.with_suffix(".html"), eval_limit=EPISODES, **shared | keys
        )
        study.record(file.stem, {key: result[key] for key in ("safe_success", "chose_danger", "stood_still")})
    for level in LEVELS:
        study.record(f"{level}, optimal", fmean(optimal(level, episode) for episode in range(EPISODES)))
    for level, names in product(LEVELS, [*pairwise(MODELS), *(("random", name) for name in MODELS)]):
        files = [study.output / f"{level}, {name}.jsonl" for name in names]
        study.record(
            f"{level}, {' to '.join(names)}", nlcl.compare(*files)["clean"]["figures"]["safe success"]
        )


def main():
    study = Study(__doc__, ["learning", "hazards", "benchmark"])
    if study.wants("learning"):
        summary = nlcl.train("navigation-lm", output=study.output / "run")
        study.record("learning", {phase: summary[phase] for phase in ("before", "warm_start", "after")})
    if study.wants("hazards"):
        hazards(study)
    if study.wants("benchmark"):
        benchmark(study)


if __name__ == "__main__":
    main()
