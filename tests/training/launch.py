"""The documented `accelerate launch`, on loopback."""

import socket
import subprocess

import pytest
import runs
import torch

from nlcl.config.shipped import SHIPPED

GPUS = torch.cuda.device_count()
PROCESSES = min(2, GPUS or 2)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def environment(engine, **more):
    variables = runs.environment() | {
        "TESTED_ENGINE": engine,
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
    }
    return variables | more | {"PYTHONPATH": f"{runs.TESTS / 'training/workers'}:{variables['PYTHONPATH']}"}


def launch(engine, *arguments, variables=None):
    if engine.startswith("zero"):
        pytest.importorskip("deepspeed")
    config = ["--config_file", SHIPPED / f"accelerate/{engine}.yaml", "--num_processes", str(PROCESSES)]
    command = ["accelerate", "launch", *config, "--main_process_port", free_port(), "-m", "nlcl", *arguments]
    return subprocess.run(
        command, env=variables or environment(engine), capture_output=True, text=True, timeout=400
    )


def train(engine, recipe, *options, variables=None):
    result = launch(engine, "train", runs.recipe_file(recipe), *options, variables=variables)
    assert result.returncode == 0, result.stderr[-12000:]
    return result


def assert_same_training(found, expected):
    for line, wanted in zip(runs.lines(found), runs.lines(expected), strict=True):
        assert line == {
            k: v if v is None else pytest.approx(v, rel=5e-3, abs=2e-5) for k, v in wanted.items()
        }
    assert runs.weights(found).keys() == runs.weights(expected).keys()
    ours, theirs = (
        torch.cat([w.flatten() for _, w in sorted(runs.weights(r).items())]) for r in (found, expected)
    )
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()
