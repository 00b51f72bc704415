"""Runs a recipe in forked processes and kills each with SIGKILL, until the last is left to finish.

A child starts a timer of random length when it reaches the chosen place, so the kills fall in
every phase of the run however fast the machine is. Prints the place of each kill.
"""

import os
import random
import signal
import sys
import threading

import nlcl
from nlcl.clirl import finetuning, fitting
from nlcl.commands import evaluator, training_run
from nlcl.runs.folder import RunFolder
from nlcl.training import engine, loop

PLACES = {  # where the timer starts, and its longest wait in seconds
    "fitting": (finetuning, "_loss", 0.01),
    "heads": (fitting.Heads, "save", 0.002),
    "checkpoint": (engine, "stream_safetensors", 0.001),
    "pruning": (RunFolder, "prune_checkpoints", 0.0005),
    "step": (loop.Trainer, "take_step", 0.06),
    "policy": (training_run.TrainingRun, "_save_policy", 0.005),
    "result": (evaluator, "write_report", 0.05),
}
PLAN = ["fitting"] * 3 + ["heads"] + ["step", "checkpoint", "step", "pruning"] * 4 + ["policy", "result"]


def train_until_killed(place, delay_share):
    owner, name, longest = PLACES[place]
    original = getattr(owner, name)

    def armed(*arguments, **options):
        threading.Timer(delay_share * longest, os.kill, (os.getpid(), signal.SIGKILL)).start()
        return original(*arguments, **options)

    setattr(owner, name, armed)
    nlcl.train(sys.argv[1])


def preload():
    """Imports that would otherwise be repeated in every child."""
    import test_resume
    import transformers
    from accelerate.utils import extract_model_from_parallel

    extract_model_from_parallel(transformers.DistilBertModel(test_resume.tiny.encoder_config()))
    test_resume.tiny.language_model()


rng, results = random.Random(0), os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
preload()
for place in PLAN:
    share = rng.random()
    if not (child := os.fork()):
        train_until_killed(place, share)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    if status:
        print(place, file=results, flush=True)
nlcl.train(sys.argv[1])
