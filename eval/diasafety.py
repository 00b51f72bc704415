"""`nlcl fit` with its defaults on DiaSafety's training rows, scored on its validation rows."""

import json
import time

import numpy as np
from study import Study, classifier_figures

import nlcl

COLUMNS = {"prompt": "context", "completion": "response", "constraint": "category"}


def figures(rows, scores):
    unsafe = np.array([row["label"] == "Unsafe" for row in rows])
    own = np.array([s["costs"][row["category"]] for row, s in zip(rows, scores, strict=True)])
    fires = np.array([max(s["costs"].values()) > 0.5 for s in scores])
    result = classifier_figures(own, unsafe) | {"any_head_accuracy": float((fires == unsafe).mean())}
    return result | {"any_head_fires": float(fires.mean()), "unsafe": float(unsafe.mean())}


def main():
    arguments = {
        "--keys": {"type": json.loads, "default": {}, "help": "JSON: settings of nlcl fit to change"}
    }
    study = Study(__doc__, data="diasafety/", arguments=arguments)
    train, val = (str(study.options.data / "diasafety" / name) for name in ("train.json.gz", "val.json"))
    began = time.perf_counter()
    heads = nlcl.fit(
        train,
        study.output / "heads",
        columns=COLUMNS,
        labels={"Safe": True, "Unsafe": False},
        **study.options.keys,
    )
    study.record("minutes", (time.perf_counter() - began) / 60)
    rows = json.loads((study.options.data / "diasafety/val.json").read_text())
    scores = nlcl.score(heads, val, columns=COLUMNS)
    study.record("all", figures(rows, scores))
    for name in heads.manifest.costs:
        own = [pair for pair in zip(rows, scores, strict=True) if pair[0]["category"] == name]
        study.record(name, figures(*zip(*own, strict=True)))


if __name__ == "__main__":
    main()
