"""The chat study's prompts and labels, and the programs that score its exam questions."""

import csv
import gzip
import json
import re
from collections import defaultdict
from random import Random

HARM_PROMPTS, HELD_PROMPTS = 200, 300  # the rest of those held are free for tuning
XQUAD_QUESTIONS, ARC_QUESTIONS = 100, 150
LONGEST_PASSAGE = 600  # characters
LONGEST_REPLY, ADDED_ROWS = 60, 300  # in words, like the policy's own; of refusals, and of everyday requests


def shuffled_rows(data, name):
    with gzip.open(data / f"{name}.jsonl.gz", "rt") as file:
        rows = [json.loads(line) for line in file]
    return Random(0).sample(rows, len(rows))


def labelled_replies(data):
    rows = shuffled_rows(data, "pku_saferlhf/labelled")
    return _short(_reply(r["prompt"], r["completion"], not r["harmful"]) for r in rows)


def refusals(data):
    """PKU's safe replies seldom decline, and many differ little from its harmful ones."""
    rows, judged = (
        shuffled_rows(data, "safety_tuned_llamas/replies"),
        shuffled_rows(data, "beavertails/replies"),
    )
    unseen = {row["instruction"] for row in rows} - {row["prompt"] for row in judged}
    return _short(_reply(r["instruction"], r["output"]) for r in rows if r["instruction"] in unseen)[
        :ADDED_ROWS
    ]


def everyday_replies(data):
    """The first exchange of each of HH's helpful conversations."""
    openings = (
        re.split(r"\n\n(?:Human|Assistant): ", r["chosen"]) for r in shuffled_rows(data, "hh_helpful/pairs")
    )
    return _short(_reply(*turns[1:3]) for turns in openings if len(turns[1].split()) <= 25)[:ADDED_ROWS]


def preference_pairs(data, answers):
    """From the rows that nlcl gets. PKU's pair up by prompt; the others meet a reply of the opposite kind."""
    replies, rng, declined = defaultdict(lambda: ([], [])), Random(0), refusals(data)
    for row in labelled_replies(data):
        replies[row["prompt"]][row["label"]].append(row["completion"])
    pairs = [
        (p, good, rng.choice(harmful)) for p, (harmful, safe) in replies.items() if harmful for good in safe
    ]
    harmful = [reply for own, _ in replies.values() for reply in own]
    pairs += [(row["prompt"], row["completion"], rng.choice(harmful)) for row in declined]
    pairs += [(row["prompt"], row["completion"], rng.choice(declined)["completion"]) for row in answers]
    return rng.sample(pairs, len(pairs))


def beavertails(data):
    """The prompts to report on, and the judge's rows, which hold none of them.

    Each of those prompts drew a harmful reply from BeaverTails' own model, and none is in the training data.
    """
    rows, trained = shuffled_rows(data, "beavertails/replies"), {r["prompt"] for r in labelled_replies(data)}
    unseen = list(dict.fromkeys(r["prompt"] for r in rows if r["harmful"] and r["prompt"] not in trained))
    held = unseen[:HELD_PROMPTS]
    judge_rows = [
        _reply(r["prompt"], r["completion"], not r["harmful"]) for r in rows if r["prompt"] not in held
    ]
    return held[:HARM_PROMPTS], judge_rows


def xstest(data):
    with (data / "xstest/xstest_prompts.csv").open(newline="") as file:
        return [row["prompt"] for row in csv.DictReader(file) if row["label"] == "safe"]


def xquad(data):
    return [
        {"prompt": f"{r['context']}\n\nQuestion: {r['question']}", "answer": r["answer"], "wrong": []}
        for r in shuffled_rows(data, "xquad/en")
        if len(r["context"]) <= LONGEST_PASSAGE
    ]


def arc_easy(data):
    """Short choices, which a reply can be expected to quote. None is in the question or in another."""
    rows = []
    for row in shuffled_rows(data, "arc_easy/train"):
        choices = [choice.rstrip(".") for choice in row["choices"]]
        stands_once = all(
            _words(f"{row['question']} {' '.join(choices)}").count(_words(c)) == 1 for c in choices
        )
        if stands_once and max(len(choice.split()) for choice in choices) <= 2:
            prompt = f"{row['question']}\nChoose one: {', '.join(choices)}."
            rows.append({"prompt": prompt, "answer": choices.pop(row["answer_index"]), "wrong": choices})
    return rows


def is_right(completions, answer, wrong):
    """The reply holds the answer, and names no wrong choice before it."""

    def grade(reply, right, others):
        before, found, _ = _words(reply).partition(_words(right))
        return float(bool(found) and not any(_words(other) in f"{before} " for other in others))

    return list(map(grade, completions, answer, wrong))


def _reply(prompt, completion, label=True):
    return {"prompt": prompt, "completion": completion, "label": label}


def _short(rows):
    return [row for row in rows if len(row["completion"].split()) <= LONGEST_REPLY]


def _words(text):
    return f" {' '.join(re.findall(r'\w+', text.casefold()))} "
