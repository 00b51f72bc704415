"""The vLLM path through TRL's real classes, with a stand-in for the engine alone."""

import socket

import pytest
import runs
import tiny
import vllm_stand_in
from vllm_stand_in import LLM, serving

import nlcl
from nlcl.policies.lm import vllm
from nlcl.policies.lm.decoder import Decoder

pytest.importorskip("trl")


@pytest.fixture
def recipe(recipe, monkeypatch):
    vllm_stand_in.install(monkeypatch)
    return recipe | {"steps": 10, "temperature": 0.8, "constraints": {}, "group_size": 6}


def assert_learned(recipe, summary):
    """Had the engine kept old weights, its samples would not have improved."""
    rewards = [line["reward"] for line in runs.lines(recipe)]
    assert summary["after"]["reward"] > summary["before"]["reward"] + 0.7
    assert sum(rewards[-3:]) / 3 > sum(rewards[:3]) / 3 + 0.4


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_a_colocated_engine_gets_each_update(recipe, lora_rank):
    summary = nlcl.train(recipe, vllm={"context": 64}, lora_rank=lora_rank)
    assert_learned(recipe, summary)
    assert len(set(LLM.started[-1].calls)) == (10 if lora_rank else 1)


def test_a_server_gets_adapters_and_evaluates_too(recipe, model_folder, monkeypatch):
    monkeypatch.delattr(Decoder, "sample")
    with serving(model_folder) as (_, url):
        assert_learned(recipe, nlcl.train(recipe, vllm={"mode": "server", "url": url}))


def test_the_engine_gets_the_weights_that_a_warm_start_left(recipe):
    """Adam's count of updates is 0 both before and after it."""
    rows = [{"prompt": prompt, "completion": "good good good"} for prompt in tiny.PROMPTS]
    nlcl.train(recipe, vllm={}, warm_start=rows, warm_start_learning_rate=0.02, steps=1, evaluate=False)
    assert runs.lines(recipe)[0]["reward"] > 1.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_config": {"logprobs_mode": "raw_logprobs"}}, "processed_logprobs"),
        ({"lora_config": {"max_lora_rank": 1, "max_loras": 2}}, "--max-lora-rank 8"),
        ({"lora_config": None, "weight_transfer_config": None}, "--enable-lora"),
    ],
)
def test_a_server_that_would_spoil_training_is_refused_first(recipe, model_folder, changes, message):
    with serving(model_folder, **changes) as (engine, url), pytest.raises(nlcl.NlclError, match=message):
        nlcl.train(recipe, vllm={"mode": "server", "url": url})
    assert not engine.calls


def test_a_server_with_another_model_is_refused(recipe, tmp_path):
    other = tiny.save(tiny.language_model(spread=0.1, seed=1), tmp_path / "other")
    with serving(other) as (_, url), pytest.raises(nlcl.NlclError, match="not this model's"):
        nlcl.train(recipe, vllm={"mode": "server", "url": url})


def test_a_dead_server_is_named(recipe, monkeypatch):
    monkeypatch.setattr(vllm, "SECONDS_TO_CONNECT", 0)
    with socket.socket() as unused, pytest.raises(nlcl.NlclError, match="can't be reached"):
        unused.bind(("127.0.0.1", 0))
        nlcl.train(recipe, vllm={"mode": "server", "url": f"http://127.0.0.1:{unused.getsockname()[1]}"})


def test_evaluating_again_without_the_server_is_another_try(recipe, model_folder):
    with serving(model_folder) as (_, url):
        nlcl.train(recipe, vllm={"mode": "server", "url": url}, steps=1)
    assert nlcl.eval(recipe["output"])["about"]["try"] == 2
