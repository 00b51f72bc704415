"""Drawing replies."""

from types import SimpleNamespace

import pytest
import tiny
import torch
from oracle import DEVICES, PROMPTS, SEEDS, replies, sample, sampled_log_probs
from scipy.stats import chisquare
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from nlcl.policies.lm import logits, shared_prefix
from nlcl.policies.lm.decoder import Decoder


@pytest.mark.parametrize("device", DEVICES)
def test_finished_rows_leave_the_batch(device, monkeypatch):
    keys = {"max_new_tokens": 100, "temperature": 3.0, "dtype": "float32"}
    policy, sizes = tiny.policy("llama", device, **keys), []
    begin = shared_prefix.GroupCache.begin
    monkeypatch.setattr(
        shared_prefix.GroupCache, "begin", lambda s, n, width: sizes.append(n) or begin(s, n, width)
    )
    samples = sample(policy, 16)
    if device == "cpu":
        assert sum(sizes) == sum(len(drawn.action_ids) - 1 for drawn in samples)
    else:  # one trial, then one capture a bucket; every other token is a replay
        assert sizes == [64, 64, 32, 16]
    plain = sample(tiny.policy("llama", device, share_prefix=False, **keys), 16)
    assert [drawn.action_ids for drawn in samples] == [drawn.action_ids for drawn in plain]


@pytest.mark.parametrize("kind", ["gpt2", "qwen3"])
def test_fixed_buckets_give_the_same_replies(kind):
    """The GPU's way of decoding, with each replay run as a plain step."""
    policy, buckets = tiny.policy(kind, max_new_tokens=100, temperature=3.0), []
    expected = sample(policy, 16)
    policy.path.graphs = SimpleNamespace(forget=list, run=lambda size, step: (buckets.append(size), step()))
    found = sample(policy, 16)
    assert sorted(set(buckets)) == [16, 32, 64]
    assert [drawn.action_ids for drawn in found] == [drawn.action_ids for drawn in expected]
    torch.testing.assert_close(sampled_log_probs(found), sampled_log_probs(expected))


def test_a_reply_does_not_depend_on_its_batch():
    policy = tiny.policy()
    alone = [turn.sample for turn in Decoder(policy).sample(PROMPTS[2:3], SEEDS[2:3], 5)[0]]
    assert [drawn.action_ids for drawn in alone] == [drawn.action_ids for drawn in sample(policy)[10:15]]


@pytest.mark.parametrize("device", DEVICES)
def test_draws_follow_the_distribution(device):
    torch.manual_seed(0)
    scores, count = torch.randn(700, device=device) / 2, 40_000
    scores[[0, 300, 699]] = -torch.inf
    uniform = torch.cat([torch.tensor([0, 1 - 2**-24]), torch.rand(count - 2)]).to(device)
    tokens, log_probs = logits.draw(scores.expand(count, -1), uniform, logits.Sampling(0.8))
    expected, seen = (scores.double() / 0.8).softmax(0).cpu(), tokens.bincount(minlength=700).cpu()
    assert seen[expected == 0].sum() == 0
    assert chisquare(seen[expected > 0], count * expected[expected > 0]).pvalue > 0.001
    torch.testing.assert_close(log_probs.cpu(), expected[tokens.cpu()].log().float())


def test_a_stop_string_ends_the_reply():
    turns = replies(tiny.policy(stop=["cat", "good"], temperature=5.0), 16)
    stopped = [turn for turn in turns if tiny.VOCABULARY[turn.sample.action_ids[-1]] in ("cat", "good")]
    assert stopped and not any(turn.sample.truncated for turn in stopped)
    assert not any("cat" in turn.action or "good" in turn.action for turn in turns)
    assert not any(tiny.VOCABULARY[token] == "cat" for turn in turns for token in turn.sample.action_ids[:-1])


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_temperature_0_is_the_greedy_search_of_transformers(kind):
    policy, stock = tiny.policy(kind, lora_rank=0, temperature=0), tiny.language_model(kind, 0.2)
    assert policy.shares_prefixes == (kind == "llama")
    for drawn in sample(policy, 2):
        ids = stock.generate(torch.tensor([drawn.context_ids]), policy.codec.generation_config())
        assert drawn.action_ids == ids[0, len(drawn.context_ids) :].tolist()


@pytest.mark.parametrize("kind", [*tiny.TOWERS, "gpt2", "bloom", "llama"])
def test_a_gpus_memory_bounds_the_rows(kind, monkeypatch):
    policy = tiny.policy(kind)
    policy.device = torch.device("cuda")
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=10**6 // 2)
    )
    assert 0 < Decoder(policy)._most_rows(policy.module.config.get_text_config()) < 100


@pytest.mark.parametrize(("top_k", "top_p"), [(5, None), (None, 0.3), (None, 0.99), (40, 0.7), (9999, None)])
def test_the_top_is_cut_as_transformers_cuts_it(top_k, top_p):
    torch.manual_seed(0)
    scores = expected = torch.randn(6, 3000)
    warpers = [
        TemperatureLogitsWarper(0.7),
        top_k and TopKLogitsWarper(top_k),
        top_p and TopPLogitsWarper(top_p),
    ]
    for warper in filter(None, warpers):
        expected = warper(None, expected)
    found = logits.log_softmax(scores, logits.Sampling(0.7, top_k, top_p))
    torch.testing.assert_close(found.exp(), expected.softmax(1))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("keys", [{}, {"lora_rank": 0}, {"share_prefix": False}])
def test_the_trainer_sees_the_cut_distribution_but_demonstrations_the_whole(keys, device):
    keys = keys | {"dtype": "float32", "device": device}
    policy, whole = tiny.policy(top_k=8, top_p=0.8, **keys), tiny.policy(**keys)
    samples = sample(policy)
    torch.testing.assert_close(policy.log_probs(samples).cpu(), sampled_log_probs(samples), atol=1e-4, rtol=0)
    assert (whole.log_probs(samples).cpu() < sampled_log_probs(samples)).all()
    assert policy.log_probs(sample(whole)).isfinite().all()
    given = [drawn._replace(log_probs=[]) for drawn in samples]
    torch.testing.assert_close(policy.log_probs(given), whole.log_probs(given))
