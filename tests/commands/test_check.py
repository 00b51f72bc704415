"""`nlcl check`, the comparison at start-up, and what is said when memory runs out."""

from types import SimpleNamespace

import pytest
import runs
import tiny
import torch

import nlcl
from nlcl.policies.lm import kv_cache, packing, startup_trial
from nlcl.policies.lm.shared_prefix import SharedPrefixPath
from nlcl.training.engine import Engine


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_sound_machine_passes(dtype):
    result = runs.call("check", f"dtype={dtype}")
    assert result.exit_code == 0 and result.stdout.count(" ok ") == 4, result.stdout
    assert dtype in result.stdout and torch.__version__.partition("+")[0] in result.stdout


def test_a_wrong_kernel_fails_it(monkeypatch):
    monkeypatch.setattr(kv_cache, "visible", lambda *given: packing.visible(*given[:2], 3))
    result = runs.call("check")
    assert result.exit_code == 1 and "share_prefix: false" in result.stdout


def crash(*_):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("replay", [crash, lambda *_: None], ids=["crashes", "does nothing"])
def test_faulty_graphs_give_way_to_plain_decoding(replay, monkeypatch, capsys):
    monkeypatch.setattr(startup_trial, "graphs_for", lambda _: SimpleNamespace(forget=list, run=replay))
    assert tiny.policy().path.graphs is None
    assert "without CUDA graphs" in capsys.readouterr().err


def test_faulty_decoding_gives_way_to_stock_transformers(monkeypatch, capsys):
    graphs = SimpleNamespace(forget=list, run=lambda size, step: step())
    monkeypatch.setattr(startup_trial, "graphs_for", lambda _: graphs)
    assert tiny.policy().path.graphs is graphs
    monkeypatch.setattr(kv_cache, "_scores", crash)
    assert not tiny.policy().shares_prefixes
    assert "without prefix sharing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("owner", "method", "key"),
    [
        (Engine, "_place", "quantize"),
        (SharedPrefixPath, "sample", "max_new_tokens"),
        (Engine, "backward", "micro_batch_tokens"),
        (Engine, "step", "lora_rank"),
    ],
)
def test_running_out_of_memory_names_a_key(owner, method, key, recipe, monkeypatch):
    def run_out(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(startup_trial, "graphs_for", lambda _: None)
    monkeypatch.setattr(owner, method, run_out)
    with pytest.raises(nlcl.NlclError, match=f"ran out of memory.*{key}"):
        nlcl.train(recipe)


def test_the_estimate_counts_what_adam_keeps(recipe):
    memory = nlcl.dry_run(recipe, lora_rank=0, kl_weight=0)["memory"]
    kept = {launch: parts["weights and optimizer"] * 1e9 for launch, parts in memory.items()}
    assert kept["one process"] == pytest.approx(12 * tiny.language_model().num_parameters())
    assert kept["fsdp2 on 8"] == pytest.approx(kept["one process"] / 8)
