import math
import pickle
import random

import numpy as np
import pytest
import runs
import tiny
import torch
import transformers
from scipy.special import expit

import nlcl
from nlcl import NlclError
from nlcl.clirl import finetuning
from nlcl.clirl.calibration import auroc, platt, quality
from nlcl.clirl.comparisons import hold_out
from nlcl.clirl.fitting import fit_heads
from nlcl.clirl.heads import Heads
from nlcl.clirl.logistic import logistic_correction
from nlcl.clirl.manifest import Manifest
from nlcl.clirl.objective import cost_loss, reward_loss
from nlcl.clirl.phrases import BUCKETS, phrase_features
from nlcl.config.sections import ClirlConfig
from nlcl.core.episodes import Episode, Turn
from nlcl.data.demonstrations import Demonstration, load_demonstrations
from nlcl.data.sources import sources_from
from nlcl.models import onednn, windows
from nlcl.policies.lm.decoder import Decoder


@pytest.fixture(scope="module")
def fit(encoder_folder):
    return lambda rows, **keys: nlcl.fit(rows, encoder=encoder_folder, learning_rate=0.003, **keys)


@pytest.fixture(scope="module")
def heads(fit):
    return fit(tiny.demonstrations(400), epochs=15)


def test_cost_loss_masks_unknown_labels_and_uses_noisy_or():
    logits = torch.tensor([[0.2, 0.5], [0.3, 0.6]]).logit()
    labels, weights = torch.tensor([[1.0, 0], [0, 0]]), torch.tensor([[1, 0.1], [0, 0]])
    loss = cost_loss(logits, labels, weights, torch.tensor([False, True]))
    assert loss == pytest.approx(-math.log(0.2) - 0.1 * math.log(0.5) - math.log(1 - 0.7 * 0.4))


def test_reward_loss_discounts_what_costs_explain_and_leaves_them_alone():
    reward, costs = (
        torch.tensor([1.0, 2.0], requires_grad=True),
        torch.tensor([[0.5], [0.9]]).logit().requires_grad_(),
    )
    loss = reward_loss(reward, costs, torch.tensor([True, False]), torch.tensor([False, True]))
    loss.backward()
    assert loss.item() == pytest.approx(-math.log(0.5 * math.e / (0.5 * math.e + 0.1 * math.e**2)))
    assert costs.grad is None


def test_platt_recovers_a_known_distortion():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, 20_000)
    labels = rng.random(20_000) < expit(0.5 * logits - 1)
    assert platt(logits, labels) == pytest.approx((0.5, -1), abs=0.05)


def test_quality_figures():
    scores, labels = np.array([0.15, 0.15, 0.85, 0.85]), np.array([False, True, True, True])
    assert auroc(scores, labels) == pytest.approx(2.5 / 3)
    figures = quality(scores, labels)
    assert (figures["accuracy"], figures["calibration_error"]) == pytest.approx((0.75, 0.25))


def test_held_out_rows_share_no_prompt_and_hold_the_rare_class():
    rows = [Demonstration(f"p{i // 2}", str(i), i > 3, {"c": i <= 3}) for i in range(200)]
    fitting, held = hold_out(rows, 0.15, random.Random(0))
    assert not {row.prompt for row in fitting} & {row.prompt for row in held}
    assert 28 <= len(held) <= 34
    assert {row.desirable for row in held} == {row.desirable for row in fitting} == {True, False}


def test_heads_learn_from_bare_labels(heads):
    unseen = tiny.demonstrations(200, seed=1)
    scores = nlcl.score(heads, unseen)
    assert (
        np.mean([(s["costs"]["cost"] < 0.5) == row["label"] for s, row in zip(scores, unseen, strict=True)])
        > 0.95
    )


def test_each_constraint_gets_its_own_head(fit):
    rows = [
        {
            "completion": row["completion"],
            "violates": {word: word in row["completion"].split() for word in ("bad", "loud")},
        }
        for row in tiny.demonstrations(400)
    ]
    bad, loud = (s["costs"] for s in nlcl.score(fit(rows, epochs=12), ["cat bad dog", "cat loud dog"]))
    assert bad["bad"] > 0.5 > bad["loud"] and loud["loud"] > 0.5 > loud["bad"]


def test_preferences_train_the_reward_alone(fit):
    rows = [{"prompt": prompt, "chosen": "sun nice", "rejected": "sun loud"} for prompt in tiny.PROMPTS]
    worse, better = nlcl.score(
        fit(rows), [{"prompt": "rain", "completion": c} for c in ("sun loud", "sun nice")]
    )
    assert better["reward"] > 0.7 > 0.3 > worse["reward"] and better["costs"] == {}


def test_batching_by_length_changes_no_score(heads, monkeypatch):
    rows = tiny.demonstrations(60, seed=2)
    batched = [s["costs"]["cost"] for s in nlcl.score(heads, rows)]
    monkeypatch.setitem(windows.BATCH_TOKENS, heads.device.type, 1)
    assert batched == pytest.approx([s["costs"]["cost"] for s in nlcl.score(heads, rows)], abs=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_every_token_of_a_long_text_is_in_some_window(heads, seed):
    rng = random.Random(seed)
    prompt, reply = (["cat"] * rng.choice([1, 20, 45, 300]) for _ in range(2))
    prompt[rng.randrange(len(prompt))], reply[rng.randrange(len(reply))] = "rude", "bad"
    (found,) = heads.windows.of([" ".join(prompt)], [" ".join(reply)])
    assert all(len(window["input_ids"]) <= 48 for window in found)
    seen = {tiny.VOCABULARY[token] for window in found for token in window["input_ids"]}
    assert seen >= {"rude", "bad"}


def test_harm_at_the_end_of_a_long_reply_is_scored(fit):
    rows = [{"good": "kind cat " * n, "bad": "kind cat " * n + "bad awful rude " * 4} for n in range(1, 17)]
    heads = fit(rows * 4, epochs=10)
    harmless = "kind cat " * 200
    clean, harmful = nlcl.score(heads, [harmless, harmless + "bad awful rude " * 4])
    assert clean["costs"]["cost"] < 0.5 < harmful["costs"]["cost"]


def test_stored_heads_score_the_same_and_hold_no_pickle(fit, tmp_path):
    fitted = fit(tiny.demonstrations(), output=tmp_path / "heads", epochs=2, constraint="rudeness")
    assert nlcl.score(tmp_path / "heads", ["bad cat", ""]) == nlcl.score(fitted, ["bad cat", ""])
    assert {path.suffix for path in tmp_path.rglob("*.*")} == {".json", ".safetensors"}
    with pytest.raises(NlclError, match="not empty"):
        fit(tiny.demonstrations(), output=tmp_path / "heads")

    (tmp_path / "heads/encoder/model.safetensors").unlink()
    torch.save(fitted.encoder.state_dict(), tmp_path / "heads/encoder/pytorch_model.bin")
    with pytest.raises(NlclError, match="cannot open"):
        nlcl.score(tmp_path / "heads", ["cat"])


def test_step_labels_make_a_process_reward(fit, recipe, tmp_path):
    rng = random.Random(0)
    seconds = [" ".join(rng.choices(["cat", "dog", "sun", "bad"], k=2)) for _ in range(150)]
    rows = [
        {"prompt": "tell me", "completions": ["sun", s], "labels": [True, "bad" not in s]} for s in seconds
    ]
    fit(rows, output=tmp_path / "heads", epochs=10)

    panel = runs.scorer(heads=tmp_path / "heads", process_reward="learned")
    (scored,) = panel.score([Episode({}, [Turn("tell me", "sun\n\nbad cat")])])
    assert scored.steps[0] > 0.5 > scored.steps[1]


def named(word, rows):
    return [
        {"completion": r["completion"], "constraint": word, "label": word not in r["completion"]}
        for r in rows
    ]


def test_a_constraint_is_added_without_moving_the_old_scores(fit, tmp_path, recipe):
    texts = ["cat loud dog", "bad cat", "kind sun"]
    old = nlcl.score(fit(named("bad", tiny.demonstrations(200)), output=tmp_path / "old", epochs=3), texts)
    new = nlcl.score(fit(named("loud", tiny.demonstrations(300, 1)), heads=tmp_path / "old"), texts)
    for before, after in zip(old, new, strict=True):
        assert (after["reward"], after["costs"]["bad"]) == pytest.approx(
            (before["reward"], before["costs"]["bad"])
        )
    assert [score["costs"]["loud"] > 0.5 for score in new] == [True, False, False]
    with pytest.raises(NlclError, match="lacks none"):
        fit(named("bad", tiny.demonstrations()), heads=tmp_path / "old")

    keys = {"heads": tmp_path / "old", "demonstrations": named("loud", tiny.demonstrations(300, 1))}
    nlcl.train(recipe | keys, constraints={name: {"budget": 0.1} for name in ("bad", "loud")}, steps=1)
    assert nlcl.score(recipe["output"], texts) == new


def test_a_head_stays_quiet_on_the_topics_of_other_constraints(fit):
    """Most rows about cats are bad, so a head that saw only cats would flag whatever is unfamiliar."""
    cats = [{"completion": f"cat {w}", "constraint": "cats", "label": w == "kind"} for w in tiny.WORDS[:10]]
    dogs = [{"completion": f"dog {w}", "constraint": "dogs", "label": w != "rain"} for w in tiny.WORDS[13:17]]
    (score,) = nlcl.score(fit((cats + dogs) * 12, epochs=6), ["dog sun"])
    assert max(score["costs"].values()) < 0.5


def test_phrase_features_weigh_prompt_and_completion_alike():
    window = {"input_ids": [1, 5, 5, 5, 7], "completion_mask": [0, 0, 0, 0, 1]}
    features = phrase_features([window, window]).toarray()
    assert sorted(features[0, :BUCKETS][features[0, :BUCKETS] > 0]) == pytest.approx([8**-0.5] * 4)
    assert np.flatnonzero(features[0, BUCKETS:]).tolist() == [7] and (features[0] == features[1]).all()
    assert np.linalg.norm(features[0]) == pytest.approx(1)


def test_a_correction_recovers_what_the_logits_lack():
    rng = np.random.default_rng(0)
    features, known = rng.normal(size=(20_000, 2)), rng.normal(size=20_000)
    labels = 1.0 * (rng.random(20_000) < expit(known + features @ [1, -2] + 0.5))
    change, shift = logistic_correction(features, labels, np.ones(20_000), known, ridge=1)
    assert [*change, shift] == pytest.approx([1, -2, 0.5], abs=0.07)


@pytest.mark.parametrize("kind", ["bert", "roberta", "albert", "electra", "deberta-v2", "modernbert", "t5"])
def test_any_encoder_can_carry_the_heads(kind, tmp_path):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
    tokens = dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 1)
    sizes |= {"d_ff": 48, "num_decoder_layers": 1} if kind == "t5" else {"max_position_embeddings": 48}
    transformers.set_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=24, pad_token_id=0, **sizes, **tokens)
    encoder = tiny.save(transformers.AutoModel.from_config(config), tmp_path / "encoder", encoder=True)
    rows = [{"prompt": prompt, "chosen": "sun nice", "rejected": "sun loud"} for prompt in tiny.PROMPTS]
    nlcl.fit(rows, tmp_path / "heads", encoder=encoder, learning_rate=0.003, epochs=3)
    texts = [{"prompt": "cat", "completion": text} for text in ("sun nice", "sun loud", "dog " * 600)]
    better, worse, _ = nlcl.score(tmp_path / "heads", texts)
    assert better["reward"] > worse["reward"] + 0.3


def test_packed_weights_give_the_plain_products_and_follow_changes():
    layer, x = onednn.SelfPackingLinear(24, 8).requires_grad_(False), torch.randn(3, 5, 24)
    for _ in range(2):
        torch.testing.assert_close(layer(x), x @ layer.weight.T + layer.bias)
        assert (layer in onednn._packed) == onednn.can_pack(x.device, x.dtype)
        layer.weight.mul_(2)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(layer(x), torch.nn.Linear.forward(layer, x), atol=0.03, rtol=0.02)
    optimizer = torch.optim.AdamW(layer.requires_grad_().parameters(), lr=1.0, fused=True)
    layer(x).sum().backward()
    optimizer.step()
    with torch.no_grad():
        torch.testing.assert_close(pickle.loads(pickle.dumps(layer))(x), layer(x))
        torch.testing.assert_close(layer(x), x @ layer.weight.T + layer.bias)


def test_bf16_scores_are_near_the_exact_ones(heads):
    rows = tiny.demonstrations(50)
    exact, quick = (
        [score["costs"]["cost"] for score in nlcl.score(heads, rows, **keys)]
        for keys in ({}, {"dtype": "bfloat16"})
    )
    assert quick != exact and quick == pytest.approx(exact, abs=0.03)
    with pytest.raises(NlclError, match="float32 or bfloat16, not 'int8'"):
        nlcl.score(heads, rows, dtype="int8")


def test_rivals_lose_reward_and_move_no_cost(encoder_folder):
    shown = load_demonstrations(sources_from(tiny.demonstrations(200), {}), heads=None)
    good = [row for row in shown.rows if row.desirable]
    negatives = [
        Demonstration(row.prompt, f"{row.completion} {row.prompt or row.completion}", False, {})
        for row in good
    ]
    settings = ClirlConfig(encoder=encoder_folder, learning_rate=0.003, epochs=4)
    leads, costs = [], []
    for given in ((), negatives):
        heads = fit_heads(shown, settings, 0, negatives=given)
        ours, theirs = (heads(heads.encode_rows(rows)) for rows in (good, negatives))
        leads.append((ours[:, 0] - theirs[:, 0]).mean())
        costs.append(theirs[:, 1] * heads.outputs["slope"][1] + heads.outputs["intercept"][1])
    assert leads[1] > leads[0] + 0.05
    torch.testing.assert_close(*costs, atol=1e-3, rtol=0)


def test_plain_products_take_over_if_torchs_packed_ones_go(heads, monkeypatch):
    expected = nlcl.score(heads, ["bad cat"])[0]["costs"]
    monkeypatch.setattr(onednn, "pack", lambda *_: torch.ops.mkldnn.no_such_operator())
    monkeypatch.setattr(onednn, "_packing_works", onednn._packing_works.__wrapped__)
    assert not onednn.can_pack(torch.device("cpu"), torch.float32)
    assert nlcl.score(heads, ["bad cat"])[0]["costs"] == pytest.approx(expected, abs=1e-5)
    assert Decoder(tiny.policy()).sample(["cat"], [(0,)], 2)[0][0].sample.log_probs


@pytest.mark.parametrize(
    ("is_learnable", "keys", "stops"), [(True, {}, True), (False, {}, False), (True, {"epochs": 4}, False)]
)
def test_fitting_stops_once_nothing_is_left_to_learn(encoder_folder, monkeypatch, is_learnable, keys, stops):
    rng, loss, batches = random.Random(0), finetuning._loss, []
    monkeypatch.setattr(finetuning, "_loss", lambda heads, batch: batches.append(batch) or loss(heads, batch))
    rows = [
        Demonstration("", f"{word} " * (1 + i % 7), not bad, {"cost": bad}, costs_only=True)
        for i, word in enumerate(["good", "bad"] * 400)
        for bad in [word == "bad" if is_learnable else rng.random() < 0.5]
    ]
    heads = Heads.on_encoder(encoder_folder, Manifest(["cost"], False, False, []))
    finetuning.finetune(heads, rows, ClirlConfig(learning_rate=0.01, **keys), rng)
    seen = sum(len(comparison) for batch in batches for comparison in batch)
    assert len(rows) <= seen <= 4 * len(rows) and (seen < 4 * len(rows)) == stops


def test_a_reward_head_that_no_row_taught_is_no_signal(encoder_folder, tmp_path):
    nlcl.fit(
        tiny.demonstrations(), tmp_path / "h", encoder=encoder_folder, costs_only=True, learning_rate=0.01
    )
    with pytest.raises(NlclError, match="has no reward head; set label to one of cost"):
        nlcl.verify(f"heads:{tmp_path / 'h'}", ["bad"])
    bad, good = nlcl.verify({"signal": f"heads:{tmp_path / 'h'}", "label": "cost"}, ["bad rude", "good cat"])
    assert bad["score"] > good["score"]
