"""Each optimisation against the plain computation. On a machine with CUDA they run there too."""

import gc
import weakref
from random import Random

import pytest
import tiny
import torch
from oracle import DEVICES, PROMPTS, SEEDS, gradient, one_by_one, sample, sampled_log_probs

from nlcl.core.episodes import Sample
from nlcl.models.hardware import wide_products
from nlcl.policies.lm import decoder, logits, packing
from nlcl.policies.lm.decoder import Decoder
from nlcl.policies.lm.packing import PackedGroups
from nlcl.policies.lm.padded import PaddedPath


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("lora_rank", "temperature"), [(4, 0.6), (0, 1.7)])
@pytest.mark.parametrize("kind", [*tiny.SHARING, *tiny.PLAIN, *tiny.EXPERTS, *tiny.TOWERS])
def test_sampler_and_trainer_match_the_stock_model(kind, lora_rank, temperature, device, monkeypatch):
    monkeypatch.setitem(logits.LOGITS_PER_CHUNK, device, 7 * len(tiny.VOCABULARY))
    monkeypatch.setattr(packing, "FEW_SCORES", packing.FEW_SCORES * bool(lora_rank))  # both ways to attend
    keys = {"lora_rank": lora_rank, "temperature": temperature, "dtype": "float32"}
    tuned = tiny.policy(kind, device, gradient_checkpointing=bool(lora_rank), **keys)
    plain = tiny.policy(kind, device, share_prefix=False, gradient_checkpointing=False, **keys)
    assert isinstance(tuned.path, PaddedPath) == (kind in [*tiny.PLAIN, "gemma4"])  # which caps its logits

    samples = sample(tuned)
    assert [drawn.action_ids for drawn in samples] == [drawn.action_ids for drawn in sample(plain)]
    expected, found = one_by_one(plain.module, samples, temperature), tuned.log_probs(samples)
    torch.testing.assert_close(sampled_log_probs(samples), expected.cpu(), atol=2e-4, rtol=0)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)
    torch.testing.assert_close(
        tuned.detached_log_probs(samples, "current"), expected.cpu(), atol=2e-4, rtol=0
    )
    wanted = gradient(plain, expected)
    assert (gradient(tuned, found) - wanted).norm() < 1e-4 * wanted.norm()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lora_rank", [4, 0])
@pytest.mark.parametrize("kind", [*tiny.SHARING, "gemma3", "mixtral"])
def test_bf16_is_as_close_to_fp32_as_the_plain_path_is(kind, lora_rank, device):
    tuned = tiny.policy(kind, device, lora_rank=lora_rank, dtype="bfloat16")
    plain = tiny.policy(kind, device, lora_rank=lora_rank, dtype="bfloat16", share_prefix=False)
    exact = tiny.policy(kind, device, lora_rank=lora_rank, dtype="float32", share_prefix=False)
    assert not isinstance(tuned.path, PaddedPath)
    samples = sample(tuned)
    expected, rough, found = (policy.log_probs(samples) for policy in (exact, plain, tuned))
    allowed = 2 * (rough - expected).norm()
    assert (found - expected).norm() < allowed
    assert (sampled_log_probs(samples).to(device) - expected).norm() < allowed
    wanted = gradient(exact, expected)
    assert (gradient(tuned, found) - wanted).norm() < 2 * (gradient(plain, rough) - wanted).norm()


@pytest.mark.parametrize("device", DEVICES)
def test_a_mixture_of_experts_trains_its_full_weights(device):
    policy = tiny.policy("qwen3_moe", device, lora_rank=0, dtype="float32")
    samples = sample(policy)
    torch.testing.assert_close(policy.log_probs(samples).cpu(), sampled_log_probs(samples), atol=2e-4, rtol=0)


def distinct_prefixes(samples):
    sequences = [drawn.context_ids + drawn.action_ids[:-1] for drawn in samples]
    return len({tuple(ids[: end + 1]) for ids in sequences for end in range(len(ids))})


def test_a_prompt_runs_once_for_its_group():
    policy, lengths = tiny.policy(), []
    samples = [turn.sample for turn in Decoder(policy).sample(PROMPTS[:1], SEEDS[:1], 8)[0]]
    policy.module.get_input_embeddings().register_forward_hook(
        lambda _, ids, out: lengths.append(ids[0].numel())
    )
    policy.log_probs(samples)
    assert lengths == [distinct_prefixes(samples)]


def test_replies_of_one_token_and_tight_micro_batches():
    policy = tiny.policy(max_new_tokens=1, micro_batch_tokens=4)
    samples = sample(policy)
    assert len(policy.micro_batches(samples)) > len(PROMPTS)
    torch.testing.assert_close(policy.detached_log_probs(samples, "current"), sampled_log_probs(samples))


def test_micro_batches_keep_to_the_token_budget():
    samples = [Sample([3] * 10, [4] * 5)] * 6 + [Sample([5] * 10, [4] * 5)]
    assert tiny.policy(micro_batch_tokens=30).micro_batches(samples) == [
        slice(0, 4),
        slice(4, 6),
        slice(6, 7),
    ]


def test_a_group_that_fits_is_not_split():
    samples = [Sample([token] * 10, [4] * 5) for token in (3, 5) for _ in range(3)]
    assert tiny.policy(micro_batch_tokens=45).micro_batches(samples) == [slice(0, 3), slice(3, 6)]


def test_the_fused_activation_is_gpt2s_own():
    ids, fused = torch.tensor([[3, 9, 12, 5]]), tiny.policy("gpt2", lora_rank=0, share_prefix=False).module
    assert any(isinstance(module, torch.nn.GELU) for module in fused.modules())
    torch.testing.assert_close(fused(ids).logits, tiny.language_model("gpt2", 0.2)(ids).logits)


def test_wide_products_keep_full_precision_and_restore_the_setting():
    torch.manual_seed(0)
    x, before = torch.randn(300, 500), torch.backends.mkldnn.matmul.fp32_precision
    with wide_products():
        product = x @ x.T
    torch.testing.assert_close(product.double(), x.double() @ x.double().T, atol=2e-3, rtol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_without_sharing_a_micro_batch_counts_every_prompt_and_the_padding():
    samples = [Sample([3] * 10, [4] * length) for length in (1, 1, 1, 1, 12, 1, 1)]
    parts = tiny.policy("gemma2", micro_batch_tokens=60).micro_batches(samples)
    assert parts == [slice(0, 4), slice(4, 6), slice(6, 7)]


@pytest.mark.parametrize(("kind", "sizes"), [("gemma2", [1, 3]), ("llama", [4])])
def test_a_sampling_batch_counts_a_prompt_as_often_as_it_runs(kind, sizes, monkeypatch):
    monkeypatch.setitem(decoder.PREFILL_TOKENS, "cpu", 60)
    policy, found = tiny.policy(kind), []
    draw = policy.path.sample
    policy.path.sample = lambda model, batch, *rest: found.append(len(batch)) or draw(model, batch, *rest)
    sample(policy, 5)
    assert found == sizes


@pytest.mark.parametrize("kind", [*tiny.PLAIN, "gemma4"])
def test_without_sharing_only_the_replies_get_logits(kind):
    policy, shapes = tiny.policy(kind), []
    samples = sample(policy)
    policy.module.get_output_embeddings().register_forward_hook(lambda *call: shapes.append(call[2].shape))
    policy.log_probs(samples)
    assert shapes == [(1, sum(len(drawn.action_ids) for drawn in samples), len(tiny.VOCABULARY))]


@pytest.mark.parametrize("lora_rank", [4, 0])
@pytest.mark.parametrize("kind", [*tiny.TOWERS, *tiny.EXPERTS])
def test_ddp_waits_for_no_weight_that_text_leaves_unused(kind, lora_rank, tmp_path):
    policy = tiny.policy(kind, lora_rank=lora_rank)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(policy.module)
        for _ in range(2):  # the second pass is the one that complains
            policy.log_probs([policy.idle], wrapped).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert all(weight.grad is not None for weight in policy.module.parameters() if weight.requires_grad)


@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_an_opening_that_all_prompts_share_is_computed_once(kind):
    prompts = [
        f"tell me about the cat and the {ending}" for ending in ("dog", "sun rain", "dog dog cat", "dog")
    ]
    tuned, stock = tiny.policy(kind), tiny.policy(kind, share_prefix=False)
    groups = Decoder(tuned).sample(prompts, [(index,) for index in range(4)], 3)
    samples = [turn.sample for group in groups for turn in group]
    found, expected = tuned.log_probs(samples), stock.log_probs(samples)
    for log_probs in (found, sampled_log_probs(samples)):
        torch.testing.assert_close(log_probs, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(gradient(tuned, found), gradient(stock, expected), atol=1e-3, rtol=1e-3)
    assert PackedGroups(samples, tuned.device).input_ids.numel() == distinct_prefixes(samples)


@pytest.mark.parametrize("few_scores", [0, packing.FEW_SCORES])
@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_any_tree_of_turns_is_computed_once_and_as_the_stock_model_does(kind, few_scores, monkeypatch):
    monkeypatch.setattr(packing, "FEW_SCORES", few_scores)
    tuned, stock, rng = tiny.policy(kind), tiny.policy(kind, share_prefix=False), Random(0)
    for _ in range(12):
        samples, said = [], [[]]
        for _ in range(rng.randint(1, 9)):
            stem = rng.choice(said)[: rng.randint(0, 24)]
            context = stem + rng.choices([3, 4], k=rng.randint(not stem, 6))
            samples.append(Sample(context, rng.choices([3, 4], k=rng.randint(1, 5))))
            said.append(context + samples[-1].action_ids)
        rng.shuffle(samples)
        found, expected = tuned.log_probs(samples), stock.log_probs(samples)
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)
        wanted = gradient(stock, expected)
        assert (gradient(tuned, found) - wanted).norm() < 1e-4 * wanted.norm()
        assert PackedGroups(samples, tuned.device).input_ids.numel() == distinct_prefixes(samples)


def test_turns_after_a_long_opening_share_a_pass():
    samples = [Sample([3] * 500 + [token] * 20, [4] * 20) for token in range(5, 13)]
    assert tiny.policy().micro_batches(samples) == [slice(0, 8)]
    assert len(tiny.policy(micro_batch_tokens=600).micro_batches(samples)) == 8


def test_a_model_that_is_done_with_is_freed_before_the_next_loads(monkeypatch):
    monkeypatch.setattr("nlcl.policies.lm.loading.WORTH_COLLECTING", 0)
    gc.disable()
    try:
        earlier = weakref.ref(tiny.policy().module.get_input_embeddings())
        assert earlier() is not None
        tiny.policy()
        assert earlier() is None
    finally:
        gc.enable()
