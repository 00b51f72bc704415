"""A run that is stopped, however rudely, ends as an unbroken one does."""

import errno
import os
import random
import signal
from pathlib import Path

import pytest
import runs
import tiny
import torch
from filelock import FileLock

import nlcl
from nlcl import NlclError
from nlcl.errors import Interrupted


def noisy(completions, **_):
    return [score + random.random() + float(torch.rand(1)) for score in tiny.says_good(completions)]


def at_step(step, action):
    """`noisy`, which also does something once."""
    pending = [action]

    def reward(completions, trainer_state):
        return (pending.pop()() if pending and trainer_state.global_step == step else None) or noisy(
            completions
        )

    return reward


def assert_identical(found, expected):
    assert runs.lines(found) == runs.lines(expected)
    torch.testing.assert_close(runs.weights(found), runs.weights(expected), atol=0, rtol=0)


@pytest.fixture
def recipe(recipe):
    tail = {"cost": "length", "risk": "cvar", "budget": 4}
    return recipe | {
        "constraints": recipe["constraints"] | {"tail": tail},
        "steps": 6,
        "save_every": 2,
        "evaluate": False,
    }


def unbroken(recipe, **keys):
    other = recipe | {"output": recipe["output"] + "-unbroken"}
    nlcl.train(other, **keys)
    return other


@pytest.mark.parametrize("lora_rank", [4, 0])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_first(recipe, number, lora_rank):
    keys = {"reward": at_step(2, lambda: os.kill(os.getpid(), number)), "lora_rank": lora_rank}
    with pytest.raises(Interrupted, match="saved at step 3"):
        nlcl.train(recipe, **keys)
    nlcl.train(recipe, **keys)
    assert_identical(recipe, unbroken(recipe, **keys))


def test_nan_stops_the_run_with_the_last_checkpoint_intact(recipe):
    reward = at_step(3, lambda: [float("nan")] * 12)
    with pytest.raises(NlclError, match="reward returned NaN"):
        nlcl.train(recipe, reward=reward)
    assert len(runs.lines(recipe)) == 3
    nlcl.train(recipe, reward=reward)
    assert_identical(recipe, unbroken(recipe, reward=reward))


def test_a_full_disk_leaves_the_last_checkpoint_good(recipe, monkeypatch):
    def half_write(path, *_):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    reward = at_step(3, lambda: monkeypatch.setattr("nlcl.training.engine.stream_safetensors", half_write))
    with pytest.raises(NlclError, match="No space left"):
        nlcl.train(recipe, reward=reward, keep_checkpoints=1)
    assert [path.name for path in Path(recipe["output"], "checkpoints").iterdir()] == ["step-0000002"]
    monkeypatch.undo()
    nlcl.train(recipe, reward=reward)
    assert_identical(recipe, unbroken(recipe, reward=reward))


def test_raising_steps_continues_and_widens_the_bound(recipe):
    recipe |= {"evaluate": True}
    first = nlcl.train(recipe, steps=3)
    assert nlcl.train(recipe, steps=3) == first
    continued, whole = nlcl.train(recipe), unbroken(recipe)
    assert_identical(recipe, whole)
    assert runs.lines(recipe, "samples") == runs.lines(whole, "samples")
    assert sorted(p.name for p in Path(recipe["output"], "checkpoints").iterdir()) == [
        "step-0000004",
        "step-0000006",
    ]
    assert (
        continued["after"]["constraints"]["rude"]["upper"]
        > nlcl.train(whole)["after"]["constraints"]["rude"]["upper"]
    )
    with pytest.raises(NlclError, match="already past step 2"):
        nlcl.train(recipe, steps=2)


def test_a_different_run_is_refused_and_the_folder_is_left_alone(recipe, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in Path(recipe["output"]).rglob("*.*")}

    nlcl.train(recipe, steps=1)
    before = contents()
    with pytest.raises(NlclError, match=r"constraints.rude.budget was 0.1 and is now 0.2"):
        nlcl.train(recipe, **{"constraints.rude.budget": 0.2})
    with FileLock(Path(recipe["output"], ".lock")), pytest.raises(NlclError, match="another run is writing"):
        nlcl.train(recipe)
    Path(recipe["prompts"]).write_text("\n".join(tiny.PROMPTS[1:]))
    with pytest.raises(NlclError, match="the data in prompts has changed"):
        nlcl.train(recipe)
    assert contents() == before
    with pytest.raises(NlclError, match="is not empty and holds no nlcl run"):
        nlcl.train(recipe, output=tmp_path)


def test_a_run_that_never_started_does_not_block_its_folder(recipe, tmp_path):
    with pytest.raises(NlclError, match="model: cannot open"):
        nlcl.train(recipe, model=str(tmp_path))
    assert nlcl.train(recipe, steps=1)["steps"] == 1


def test_kill_9_at_random_moments(recipe, tmp_path, encoder_folder):
    recipe |= {
        "demonstrations": str(tmp_path / "demos.jsonl"),
        "clirl": {"encoder": encoder_folder, "epochs": 2, "reference_samples": 8},
        "reward": ["learned", "test_resume:noisy"],
        "constraints": recipe["constraints"] | {"learned": {"budget": 0.1}},
        "steps": 40,
        "evaluate": True,
    }
    result = runs.python(runs.TESTS / "training/killer.py", runs.recipe_file(recipe))
    assert result.returncode == 0, result.stderr[-4000:]
    places = result.stdout.split()
    assert len(places) >= 20 and {"fitting", "checkpoint", "step", "result"} <= set(places)
    whole = unbroken(recipe)
    assert_identical(recipe, whole)
    assert runs.lines(recipe, "samples") == runs.lines(whole, "samples")
    assert not list(Path(recipe["output"]).rglob("*.partial"))
