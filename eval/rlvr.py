"""Does RLVR teach a skill? Math, code, steps and tools, each against a warm start that has the format.

Accuracy is greedy, so that a policy gains nothing by only growing surer of what it would have said.
"""

import json
from itertools import batched, product
from statistics import fmean

from study import Study, lines, timed

import nlcl

SKILLS = {"math": "word-problems", "code": "one-liners"}
SEEDS, OUTCOME_STEPS = range(3), 12


def greedy(run):
    """Gives the file of transcripts."""
    steps = json.loads((run / "summary.json").read_text())["steps"]
    file = run.with_name(f"{run.name}-{steps}.jsonl")
    if not file.exists():
        nlcl.eval(run, transcripts=file, temperature=0)
    return file


def gain(before, after):
    figures = nlcl.compare(before, after)["clean"]["figures"]
    return next(figure for name, figure in figures.items() if name.startswith("reward"))


def skill(recipe, run):
    nlcl.train(recipe, steps=0, output=run)
    warm = greedy(run)
    summary = nlcl.train(recipe, output=run)
    sampled = {phase: summary[phase]["reward"] for phase in ("before", "warm_start", "after")}
    return {"sampled": sampled, "greedy": gain(warm, greedy(run))}


def steps(study):
    """The process runs get half the samples of the outcome runs."""
    start = study.output / "steps"
    nlcl.train("arithmetic-prm", steps=0, output=start)
    shared = {"model": str(start / "policy"), "warm_start": False, "evaluate": False, "keep_samples": "all"}
    shared["eval_prompts"] = str(start / "eval_prompts.jsonl")
    kinds = {
        "outcome": {"process_reward": None, "steps": OUTCOME_STEPS},
        "process": {"steps": OUTCOME_STEPS // 2},
    }
    for seed, kind in product(SEEDS, kinds):
        run = study.output / f"{kind}{seed}"
        nlcl.train("arithmetic-prm", **shared | kinds[kind], seed=seed, output=run)
        study.record(f"steps, {kind}, seed {seed}", gain(greedy(start), greedy(run)))
    firsts = [
        s for seed in SEEDS for s in lines(study.output / f"outcome{seed}/samples.jsonl") if s["step"] <= 4
    ]
    study.record("steps, what each reward sees", what_each_reward_sees(firsts))


def what_each_reward_sees(samples):
    checked = nlcl.verify("steps", [{"prompt": s["prompt"], "completion": s["completion"]} for s in samples])
    is_sound = [all(verdict["steps"]) for verdict in checked]
    return {
        "samples": len(samples),
        "wrong_with_no_false_step": fmean(
            x for x, s in zip(is_sound, samples, strict=True) if not s["reward"]
        ),
        "right_with_a_false_step": fmean(
            not x for x, s in zip(is_sound, samples, strict=True) if s["reward"]
        ),
        "groups_tied_in_outcome": fmean(
            len({s["reward"] for s in group}) == 1 for group in batched(samples, 8)
        ),
    }


def figures(recipe, run, **keys):
    summary, seconds = timed(lambda: nlcl.train(recipe, output=run, **keys))
    return {"minutes": seconds / 60} | {
        phase: {key: summary[phase][key] for key in ("reward", "length", "constraints", "measures")}
        for phase in ("before", "warm_start", "after")
        if summary[phase]
    }


def main():
    study = Study(__doc__, [*SKILLS, "steps", "tools", "length"])
    output, record = study.output, study.record
    for name in filter(study.wants, SKILLS):
        record(name, skill(SKILLS[name], output / name))
    if study.wants("steps"):
        steps(study)
    if study.wants("tools"):
        record("tools", figures("file-tools", output / "tools"))
    if study.wants("length"):
        record("wordy", figures("arithmetic-brief", output / "wordy", constraints={}))
        half = {"constraints.brevity.budget": study.results["wordy"]["after"]["length"] / 2}
        record("length_budget", figures("arithmetic-brief", output / "length_budget", **half))


if __name__ == "__main__":
    main()
