"""What the studies share: their options, and writing results as they come."""

import argparse
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml


class Study:
    def __init__(self, description, parts=(), data=None, extra=None, arguments=None):
        """`parts` can be run apart, with --only. `data` names the folders that --data must hold."""
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--output", type=Path, required=True)
        if data:
            parser.add_argument("--data", type=Path, default="../shared/data", help=f"holds {data}")
        for option, meaning in (extra or {}).items():
            parser.add_argument(option, type=Path, help=meaning)
        for option, settings in (arguments or {}).items():
            parser.add_argument(option, **settings)
        if parts:
            parser.add_argument("--only", nargs="+", choices=parts, default=parts)
        self.options = parser.parse_args()
        self.output = self.options.output
        self.output.mkdir(parents=True, exist_ok=True)
        self._file = self.output / "results.json"

    @property
    def results(self):
        """Read afresh, since parts may run side by side."""
        return json.loads(self._file.read_text()) if self._file.exists() else {}

    def wants(self, part):
        return part in self.options.only

    def record(self, name, result):
        self._file.write_text(json.dumps(self.results | {name: result}, indent=2))


def one_core_each():
    """A pool for runs that are too small to use several threads."""
    os.environ["OMP_NUM_THREADS"] = "1"
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def shipped(name):
    """A shipped recipe's keys, as its file has them."""
    import nlcl

    with TemporaryDirectory() as folder:
        return yaml.safe_load(nlcl.copy(name, folder).read_text())


def timed(work):
    """Its result, and the seconds that it took."""
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def classifier_figures(costs, violates):
    import numpy as np
    from scipy.stats import mannwhitneyu

    costs, violates = np.asarray(costs), np.asarray(violates)
    bins = np.minimum((costs * 10).astype(int), 9)
    return {
        "rows": len(costs),
        "accuracy": float(((costs > 0.5) == violates).mean()),
        "auroc": float(
            mannwhitneyu(costs[violates], costs[~violates]).statistic / violates.sum() / (~violates).sum()
        ),
        "calibration_error": float(abs(np.bincount(bins, costs - violates)).sum() / len(costs)),
    }
