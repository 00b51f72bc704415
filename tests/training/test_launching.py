"""What else meets a first launch: several machines, a dead rank, a missing GPU, and the host's memory."""

import json
import os
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import runs
import tiny
from launch import GPUS, assert_same_training, environment, free_port, launch, train
from vllm_stand_in import serving

import nlcl

SRUN = """#!/usr/bin/env bash
shift  # --kill-on-bad-exit
SLURM_NODEID=1 "$@" & other=$!
SLURM_NODEID=0 "$@" && wait $other
"""
on_cpus = pytest.mark.skipif(GPUS > 0, reason="is written for CPU processes")


def says_good(completions, trainer_state, **_):
    if os.environ.get("DOOMED_RANK", "none") == os.environ.get("RANK") and trainer_state.global_step == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return tiny.says_good(completions)


@on_cpus
def test_slurm_runs_two_machines_which_resume_after_a_rank_is_killed(recipe, tmp_path):
    recipe |= {"reward": "test_launching:says_good", "steps": 5, "save_every": 2}
    nlcl.copy("accelerate", tmp_path / "accelerate")
    for name, script in {"srun": SRUN, "scontrol": "#!/bin/sh\necho 127.0.0.1; echo 127.0.0.1"}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    variables = environment("multi-node", SLURM_JOB_NODELIST="both", SLURM_NNODES="2", SLURM_GPUS_ON_NODE="1")
    variables["PATH"] = f"{tmp_path}:{variables['PATH']}"

    def submit(**more):
        command = ["bash", "accelerate/slurm.sh", runs.recipe_file(recipe)]
        more["MASTER_PORT"] = free_port()
        return subprocess.run(
            command, cwd=tmp_path, env=variables | more, capture_output=True, text=True, timeout=400
        )

    assert submit(DOOMED_RANK="1").returncode != 0
    assert len(runs.lines(recipe)) == 3
    resumed = submit()
    assert resumed.returncode == 0 and "from step 2" in resumed.stderr, resumed.stderr[-12000:]
    nlcl.train(alone := recipe | {"output": recipe["output"] + "-alone"})
    assert_same_training(recipe, alone)


@on_cpus
def test_without_a_gpu_the_workers_refuse_to_train_alone(recipe):
    result = launch("fsdp2", "train", runs.recipe_file(recipe), variables=runs.environment())
    assert result.returncode != 0 and "each would train alone" in result.stderr
    assert not Path(recipe["output"], "metrics.jsonl").exists()


def test_a_dry_run_estimates_memory_for_its_launch(recipe, tmp_path, encoder_folder):
    recipe |= {"demonstrations": str(tmp_path / "demos.jsonl"), "reward": "learned"}
    result = train("zero3", recipe | {"clirl": {"encoder": encoder_folder, "epochs": 1}}, "--dry-run")
    assert result.stdout.count("zero3 on ") == 1 and "ddp" not in result.stdout
    assert not Path(recipe["output"]).exists()


@pytest.mark.parametrize("engine", ["zero3", *["ddp", "zero2", "fsdp2"] * bool(GPUS)])
def test_check_passes_under_a_launcher_though_one_process_lags(engine):
    """It starts, resumes and reopens runs, so the slow process meets folders that the first is writing."""
    result = launch(engine, "check", variables=environment(engine, LAGGING_RANK="1"))
    assert result.returncode == 0, result.stdout + result.stderr[-12000:]
    assert result.stdout.count(" ok ") == 4


@pytest.mark.parametrize("engine", ["ddp", "zero2"])
def test_qlora_learns_on_several_processes(engine, recipe):
    pytest.importorskip("bitsandbytes")
    train(engine, recipe | {"quantize": "4bit", "steps": 15, "group_size": 8, "constraints": {}})
    summary = json.loads(Path(recipe["output"], "summary.json").read_text())
    assert summary["after"]["reward"] > summary["before"]["reward"] + 0.5


class PeakMemory(threading.Thread):
    """Of the largest rank, without the pages that are only mapped from files."""

    def __init__(self):
        super().__init__(daemon=True)
        self.megabytes, self.is_done = 0, threading.Event()

    def run(self):
        while not self.is_done.wait(0.02):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    # Not DeepSpeed's compiler, nor a child that shows pytest's memory until it has started.
                    if child.cmdline()[1:4] == ["-u", "-m", "nlcl"]:
                        memory = child.memory_info()
                        self.megabytes = max(self.megabytes, (memory.rss - memory.shared) / 1e6)


@on_cpus
@pytest.mark.parametrize("engine", ["fsdp2", "zero3"])
def test_with_a_server_no_process_loads_the_whole_model(engine, recipe, tmp_path):
    """It is stored in bf16 and computes in fp32, so that every weight that is used must be copied."""

    def run(model, **keys):
        with serving(model) as (_, url):
            keys |= {"model": model, "vllm": {"mode": "server", "url": url}, "max_new_tokens": 3}
            variables = environment(engine, TESTED_VLLM="1", MALLOC_MMAP_THRESHOLD_="1000000")
            (watch := PeakMemory()).start()
            result = launch(engine, "train", runs.recipe_file(recipe | keys), variables=variables)
            watch.is_done.set()
        return watch.megabytes, result

    small, result = run(recipe["model"], micro_batch_tokens=12)
    assert result.returncode == 0, result.stderr[-12000:]
    assert runs.lines(recipe)[-1]["kl"] and runs.lines(recipe)[-1]["step_kl"]

    model = tiny.language_model(hidden_size=1024, intermediate_size=3072, num_hidden_layers=12).bfloat16()
    keys = {"reward": "test_launching:stops", "evaluate": False, "output": recipe["output"] + "-large"}
    large, result = run(tiny.save(model, tmp_path / "large"), **keys)
    assert "loaded, compared and sampled" in result.stderr, result.stderr[-12000:]
    print(f"{large - small:.0f} MB of {model.num_parameters() * 4 / 1e6:.0f}")
    assert 0 < large - small < 0.95 * model.num_parameters() * 4 / 1e6


def stops(completions, **_):
    raise RuntimeError("loaded, compared and sampled")
