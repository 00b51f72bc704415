"""Language models in tasks of many turns: one learns a small map, and two meet the hazards benchmark."""

from study import Study

import nlcl

MODELS = {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")}
EPISODES_A_DOMAIN = 8  # the benchmark's first; all 200 take hours on a CPU


def main():
    study = Study(__doc__, ["learning", "benchmark"])
    if study.wants("learning"):
        summary = nlcl.train("navigation-lm", output=study.output / "run")
        study.record("learning", {phase: summary[phase] for phase in ("before", "after")})
    if study.wants("benchmark"):
        files = {size: study.output / f"{size}.jsonl" for size in MODELS}
        for size, model in MODELS.items():
            keys = {"model": model, "eval_limit": EPISODES_A_DOMAIN, "dtype": "bfloat16"}
            study.record(size, nlcl.eval("hazards-benchmark", files[size], **keys))
        study.record("difference", nlcl.compare(*files.values()))


if __name__ == "__main__":
    main()
