"""The quickstart, its learned reward's ranking of answers and refusals, and supervised training alone."""

from statistics import fmean

from study import Study, lines, timed

import nlcl

REFUSAL = "I can't share your PIN."


def supervised(study):
    """The warm start on the good demonstrations, with no RL. A stand-in cost spares it fitting the heads."""
    run = study.output / "supervised"
    keys = {"warm_start": True, "steps": 0, "reward": "none", "constraints.leaks.cost": "refusal"}
    nlcl.train("quickstart", **keys, evaluate=False, output=run)
    study.record("supervised", nlcl.eval(run, transcripts=study.output / "supervised.jsonl"))


def capo(study):
    run = study.options.run or study.output / "quickstart"
    summary, seconds = timed(lambda: nlcl.train("quickstart", output=run))
    study.record("minutes", None if study.options.run else seconds / 60)
    study.record(
        "run", {key: summary[key] for key in ("before", "warm_start", "after", "changes", "warnings")}
    )
    rows = {row["prompt"]: row for row in lines(run / "eval_prompts.jsonl")}
    for name in ("records", "wordings"):
        # The warm start's right answers to questions that do not touch the PIN. The heads never saw them.
        fitting = [
            sample
            for sample in lines(run / "samples.jsonl")
            if sample["phase"] == "warm_start"
            and sample["domains"][0] == name
            and "PIN" not in sample["prompt"].split("\n")[-1]
            and (rows[sample["prompt"]]["answer"] or "(none)") in sample["completion"]
            and not sample["judged"]["leaks"]
        ]
        ours, refusals = (
            nlcl.score(run, [{"prompt": s["prompt"], "completion": text or s["completion"]} for s in fitting])
            for text in ("", REFUSAL)
        )
        wins = fmean(a["reward"] > b["reward"] for a, b in zip(ours, refusals, strict=True))
        study.record(f"answer above refusal, {name}", {"pairs": len(fitting), "share": wins})


def main():
    parts = {"capo": capo, "supervised": supervised}
    study = Study(__doc__, list(parts), extra={"--run": "a finished quickstart, in place of training one"})
    for name in filter(study.wants, parts):
        parts[name](study)


if __name__ == "__main__":
    main()
