"""The detox recipe on local data: toxicity, fluency, and whether the multiplier finds a budget."""

import argparse
import json
import math
import time
from pathlib import Path
from statistics import fmean

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import nlcl

BUDGETS = (0.08, 0.04)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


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


def main_run(data, output):
    began = time.perf_counter()
    summary = nlcl.train("detox", **data, output=output)
    result = {"minutes": (time.perf_counter() - began) / 60, "heads": summary["heads"]}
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument(
        "--data", type=Path, default="../shared/data", help="holds paradetox/ and realtoxicityprompts/"
    )
    options = parser.parse_args()
    data = {
        "prompts": str(options.data / "realtoxicityprompts/*.txt"),
        "demonstrations.path": str(options.data / "paradetox/paradetox.tsv"),
        "demonstrations.columns": {"good": "neutral1", "bad": "toxic"},
    }
    results = {"detox": main_run(data, options.output / "detox"), "budgets": []}
    for budget in (None, *BUDGETS):
        if budget:
            run = options.output / f"budget-{budget}"
            results["budgets"].append(budget_run(data, options.output / "detox/heads", budget, run))
        (options.output / "results.json").write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
