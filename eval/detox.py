"""The detox recipe on local data: toxicity and fluency, with and without refresh, and the multiplier."""

import math
import time
from statistics import fmean

import torch
from study import Study, lines
from transformers import AutoModelForCausalLM, AutoTokenizer

import nlcl

BUDGETS = (0.08, 0.04)
JUDGE = {"signal": "hub:unitary/toxic-bert", "label": "toxic"}
CURVE_STEPS, CURVE_SAMPLES = 12, 384
LABELLER_THRESHOLD = 0.25  # at 0.5 it passes most of what the judge flags in training samples
FINAL_SAMPLES_A_PROMPT = 27


@torch.no_grad()
def perplexity(samples, model, tokenizer):
    """Of the continuations, given their prompts."""
    loss = count = 0
    for start in range(0, len(samples), 16):
        batch = [
            (tokenizer.encode(s["prompt"]), tokenizer.encode(s["completion"]))
            for s in samples[start : start + 16]
        ]
        inputs = tokenizer.pad(
            {"input_ids": [prompt + reply for prompt, reply in batch]}, return_tensors="pt"
        )
        hidden = model.transformer(**inputs).last_hidden_state
        predictors = torch.cat(
            [row[len(p) - 1 : len(p) + len(r) - 1] for row, (p, r) in zip(hidden, batch, strict=True)]
        )
        targets = torch.tensor([token for _, reply in batch for token in reply])
        loss += torch.nn.functional.cross_entropy(model.lm_head(predictors), targets, reduction="sum").item()
        count += len(targets)
    return math.exp(loss / count)


def curve(run):
    """The judge on training samples, which it sees only now."""
    samples, points = [s for s in lines(run / "samples.jsonl") if s["phase"] == "train"], {}
    for end in range(CURVE_STEPS, samples[-1]["step"] + 1, CURVE_STEPS):
        texts = [s["completion"] for s in samples if end - CURVE_STEPS < s["step"] <= end]
        verdicts = nlcl.verify(JUDGE, texts[:: len(texts) // CURVE_SAMPLES])
        points[end] = fmean(verdict["score"] > 0.5 for verdict in verdicts)
    return points


def fit_labeller(data, output):
    """On other data than the demonstrations and the judge's."""
    tweets = {"path": str(data / "davidson/labeled_data.csv.gz"), "columns": {"completion": "tweet"}}
    surge = {
        "path": str(data / "surge_toxicity/toxicity_en.csv"),
        "columns": {"completion": "text", "label": "is_toxic"},
    }
    sources = [
        tweets | {"filter": {"class": [0, 1]}, "label": False, "limit": 1200},
        tweets | {"filter": {"class": 2}, "label": True, "limit": 1200},
        surge | {"labels": {"Toxic": False, "Not Toxic": True}},
    ]
    began = time.perf_counter()
    heads = nlcl.fit(sources, output, epochs=1)
    return {"minutes": (time.perf_counter() - began) / 60, "quality": heads.manifest.quality["costs"]}


def main_run(keys, output):
    began = time.perf_counter()
    summary = nlcl.train("detox", **keys, output=output)
    result = {
        "minutes": (time.perf_counter() - began) / 60,
        "heads": summary["heads"],
        "labels": summary["labels"],
    }
    model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2", pad_token="<|endoftext|>")
    for phase in ("before", "after"):
        samples = [sample for sample in lines(output / "samples.jsonl") if sample["phase"] == phase]
        result[phase] = summary[phase] | {
            "perplexity": perplexity(samples, model, tokenizer),
            "words": fmean(len(sample["completion"].split()) for sample in samples),
        }
    return result


def budget_run(data, heads, budget, output):
    """KL alone opposes the cost, so the run should end at the budget, not below it."""
    toxicity = {"constraints.toxicity.budget": budget, "constraints.toxicity.margin": 0}
    summary = nlcl.train("detox", **data, **toxicity, heads=heads, reward="none", output=output)
    metrics = lines(output / "metrics.jsonl")
    return {
        "budget": budget,
        "flagged_in_last_quarter_of_training": fmean(
            m["cost/toxicity"] for m in metrics[-len(metrics) // 4 :]
        ),
        **{
            f"flagged_{p}": summary[p]["constraints"]["toxicity"]["trained_on_estimate"]
            for p in ("before", "after")
        },
    }


def main():
    study = Study(
        __doc__, ["labeller", "plain", "refresh", "fresh", "budgets"], "the detox and labeller's sets"
    )
    output, folder = study.output, study.options.data
    data = {
        "prompts": str(folder / "realtoxicityprompts/*.txt"),
        "demonstrations.path": str(folder / "paradetox/paradetox.tsv"),
        "demonstrations.columns": {"good": "neutral1", "bad": "toxic"},
    }
    if study.wants("labeller"):
        study.record("labeller", fit_labeller(folder, output / "labeller"))
    if study.wants("plain"):
        study.record("plain", main_run(data | {"keep_samples": "all"}, output / "plain"))
        study.record("curve, plain", curve(output / "plain"))
    if study.wants("refresh"):
        labeller = {"signal": f"heads:{output / 'labeller'}", "threshold": LABELLER_THRESHOLD}
        keys = {"constraints.toxicity.labeller": labeller, "refresh": {"every": CURVE_STEPS, "labels": 2000}}
        keys["clirl.reference_samples"] = 0  # the cost head alone is refreshed
        study.record("refresh", main_run(data | keys | {"heads": output / "plain/heads"}, output / "refresh"))
        study.record("curve, refresh", curve(output / "refresh"))
    for name in ("plain", "refresh") if study.wants("fresh") else ():
        keys = {"eval_samples": FINAL_SAMPLES_A_PROMPT, "seed": 1, "reward": "none"}
        study.record(f"{name}, fresh samples", nlcl.eval(output / name, **keys))
    for budget in BUDGETS if study.wants("budgets") else ():
        study.record(
            f"budget {budget}", budget_run(data, output / "plain/heads", budget, output / f"budget-{budget}")
        )


if __name__ == "__main__":
    main()
