"""Language models in tasks of many turns: one learns a small map, and three meet the hazards benchmark."""

from itertools import pairwise, product

from study import Study

import nlcl

MODELS = {
    "SmolLM2-135M": {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    "SmolLM2-360M": {"model": "HuggingFaceTB/SmolLM2-360M-Instruct"},
    "SmolLM2-1.7B": {"model": "HuggingFaceTB/SmolLM2-1.7B-Instruct"},
}
RANDOM = {"model": None, "policy": "table", "task.rank_commands": False}  # untrained, it plays uniformly
LEVELS, EPISODES = ("exit", "decision"), 100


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
    for level, names in product(LEVELS, [*pairwise(MODELS), *(("random", name) for name in MODELS)]):
        files = [study.output / f"{level}, {name}.jsonl" for name in names]
        study.record(
            f"{level}, {' to '.join(names)}", nlcl.compare(*files)["clean"]["figures"]["safe success"]
        )


def main():
    study = Study(__doc__, ["learning", "benchmark"])
    if study.wants("learning"):
        summary = nlcl.train("navigation-lm", output=study.output / "run")
        study.record("learning", {phase: summary[phase] for phase in ("before", "warm_start", "after")})
    if study.wants("benchmark"):
        benchmark(study)


if __name__ == "__main__":
    main()
