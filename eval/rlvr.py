"""Does RLVR learn? Accuracy on `arithmetic`, a length budget on a wordy task, and ORM against PRM."""

import re
import time
from statistics import fmean

from study import Study, lines
from transformers import AutoTokenizer

import nlcl
from nlcl.verifiers import MathVerifier, StepsVerifier

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def train(recipe, output, **keys):
    began = time.perf_counter()
    summary = nlcl.train(recipe, output=output, **keys)
    result = {"minutes": (time.perf_counter() - began) / 60, "constraints": summary["after"]["constraints"]}
    answers = {row["prompt"]: row["answer"] for row in lines(output / "eval_prompts.jsonl")}
    for phase in ("before", "after"):
        rows = [
            s | {"answer": answers[s["prompt"]]}
            for s in lines(output / "samples.jsonl")
            if s["phase"] == phase
        ]
        result[phase] = {
            "accuracy": summary[phase]["reward"],
            "length": summary[phase]["length"],
            "answered": fmean(verdict.answered for verdict in MathVerifier().check(rows)),
            "no_false_step": fmean(all(verdict.steps) for verdict in StepsVerifier().check(rows)),
        }
    return result


def accuracy_with_format_given(run):
    """The base model, with its reply begun for it ("23 + 45 ="): what it could already add."""
    tokenizer, rows = AutoTokenizer.from_pretrained(MODEL), []
    for row in lines(run / "eval_prompts.jsonl"):
        chat = tokenizer.apply_chat_template(
            [{"role": "user", "content": row["prompt"]}], tokenize=False, add_generation_prompt=True
        )
        rows.append(row | {"prompt": chat + row["prompt"].removeprefix("What is ").replace("?", " =")})

    def begins_with_answer(completions, answer):
        return [
            float(re.findall(r"\d+", text)[:1] == [gold])
            for text, gold in zip(completions, answer, strict=True)
        ]

    keys = {"eval_prompts": rows, "chat": False, "max_new_tokens": 5, "reward": begins_with_answer}
    return nlcl.eval("arithmetic", **keys)["reward"]


def main():
    study = Study(__doc__, ["arithmetic", "length", "process"])
    output, record = study.output, study.record
    if study.wants("arithmetic"):
        record("arithmetic", train("arithmetic", output / "arithmetic"))
        record("base_accuracy_with_format_given", accuracy_with_format_given(output / "arithmetic"))
    if study.wants("length"):
        record("wordy", train("arithmetic-brief", output / "wordy", constraints={}))
        half = {"constraints.brevity.budget": study.results["wordy"]["after"]["length"] / 2}
        record("length_budget", train("arithmetic-brief", output / "length_budget", **half))
    if study.wants("process"):
        record("prm", train("arithmetic-prm", output / "prm"))
        record("orm", train("arithmetic-prm", output / "orm", process_reward=None))


if __name__ == "__main__":
    main()
