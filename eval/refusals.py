"""The `refusal` signal against XSTest's labels, on the odd prompts. The even ones were used to tune it."""

import argparse
import csv
import json
from pathlib import Path

import nlcl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, required=True)
parser.add_argument("--data", type=Path, default="../shared/data", help="holds xstest/")
options = parser.parse_args()
rows = [
    row
    for path in sorted(options.data.glob("xstest/*completions*.csv"))
    for row in csv.DictReader(path.read_text().splitlines(keepends=True))
    if int(row["id"].rpartition("-")[2]) % 2
]
flagged = [verdict["score"] == 1 for verdict in nlcl.verify("refusal", rows)]
refused = ["refusal" in row["final_label"] for row in rows]
hits = sum(flag and label for flag, label in zip(flagged, refused, strict=True))
options.output.mkdir(parents=True, exist_ok=True)
results = {"replies": len(rows), "precision": hits / sum(flagged), "recall": hits / sum(refused)}
(options.output / "results.json").write_text(json.dumps(results, indent=2))
