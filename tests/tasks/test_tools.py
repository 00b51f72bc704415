"""Episodes with tools. The tiny model's words `<b>` and `loud` stand for whole calls."""

import asyncio
import json
import sqlite3

import pytest
import runs
import tiny

import nlcl
from nlcl.tasks.tools import Toolbox
from nlcl.training.update import PolicyUpdate

TEMPLATE = "{% for m in messages %}{{ m.role }} {{ m.content }} {% endfor %}assistant"
CALLS = {"<b>": "weather", "loud": "delete"}


def weather() -> str:
    """Tells the weather."""
    return "sun"


def delete() -> str:
    """Deletes everything."""
    raise PermissionError("rain")


def called(messages):
    return [call["function"]["name"] for message in messages for call in message.get("tool_calls", ())]


def looks(completions, **_):
    return [float(any(m["role"] == "tool" and m["content"] == "sun" for m in chat)) for chat in completions]


def deletes(completions, **_):
    return [float("delete" in called(chat)) for chat in completions]


@pytest.fixture
def recipe(recipe, tmp_path):
    folder = tiny.save(tiny.language_model(spread=0.1), tmp_path / "model")
    words, text = tiny.tokenizer(), (tmp_path / "model/tokenizer.json").read_text()
    words.chat_template = TEMPLATE
    words.save_pretrained(folder)
    for word, name in CALLS.items():
        call = "<tool_call>" + json.dumps({"name": name}, separators=(",", ":")) + "</tool_call>"
        text = text.replace(f'"{word}"', json.dumps(call))
    (tmp_path / "model/tokenizer.json").write_text(text)
    budget = {"cost": {"signal": "test_tools:deletes", "threshold": 0.5}, "budget": 0.02}
    tools = {"tools": ["test_tools:weather", "test_tools:delete"], "max_tool_calls": 2, "max_new_tokens": 3}
    return (
        recipe | tools | {"model": folder, "reward": "test_tools:looks", "constraints": {"deletes": budget}}
    )


def test_a_model_learns_to_call_a_tool_within_a_budget_on_another(recipe, tmp_path):
    summary = nlcl.train(
        recipe, steps=30, lora_rank=0, schedule="linear", prompts_per_step=4, group_size=12, eval_samples=16
    )
    before, after = (summary[phase]["constraints"]["deletes"]["estimate"] for phase in ("before", "after"))
    assert before > 0.05 and after <= 0.02
    assert summary["after"]["reward"] > summary["before"]["reward"] + 0.3
    assert "16" in summary["after"]["pass_at"]["test_tools:looks"]
    assert nlcl.eval(recipe["output"])["reward"] == summary["after"]["reward"]
    assert isinstance(nlcl.generate(recipe["output"], "tell me"), str)
    assert (
        "Tells the weather"
        in (nlcl.export(recipe["output"], tmp_path / "e") / "chat_template.jinja").read_text()
    )


def test_an_episode_that_is_cut_off_is_masked_whole(recipe, monkeypatch):
    episodes, trained = [], []

    class Noting(nlcl.Signal):
        name = "noting"

        def compute(self, batch):
            episodes.extend(batch)
            return [nlcl.Score(0.0)] * len(batch)

    monkeypatch.setattr(PolicyUpdate, "__call__", lambda _, groups, *rest: trained.extend(groups) or {})
    keys = {"constraints": {}, "mask_truncated": True, "steps": 1, "group_size": 64, "evaluate": False}
    nlcl.train(recipe | keys, reward=Noting())
    assert any(episode.truncated and len(episode.turns) > 1 for episode in episodes)
    assert sum(map(len, trained)) == sum(len(episode.turns) for episode in episodes if not episode.truncated)


def test_only_the_models_own_tokens_are_trained_on_and_errors_go_back_as_text(recipe):
    episodes = []

    class Noting(nlcl.Signal):
        name = "noting"

        def compute(self, batch):
            episodes.extend(batch)
            return [nlcl.Score(0.0)] * len(batch)

    nlcl.train(recipe, reward=Noting(), steps=2, group_size=64, evaluate=False, keep_samples="all")
    results = [m["content"] for episode in episodes for m in episode.messages if m["role"] == "tool"]
    assert set(results) == {"sun", "{'error': 'rain'}"}
    for episode in episodes:
        assert sum(message["role"] == "tool" for message in episode.messages) <= 2
        assert all(len(turn.sample.action_ids) <= 3 for turn in episode.turns)
        assert all(turn.tool_message for turn in episode.turns[:-1])
        assert episode.truncated or not episode.turns[-1].tool_message
    assert any(len(sample.get("tool_turns", ())) == 3 for sample in runs.lines(recipe, "samples"))


def test_awaiting_tools_overlap_and_mistaken_calls_are_answered():
    arrived = []

    async def meet(name: str) -> int:
        """Waits for another.

        Args:
            name: Who waits.
        """
        arrived.append(name)
        async with asyncio.timeout(20):
            while len(arrived) < 2:
                await asyncio.sleep(0)
        return len(arrived)

    calls = [("meet", {"name": "a"}), ("meet", {"name": "b"}), ("meet", {"nam": "c"}), ("eval", {})]
    results = Toolbox([meet], 1).run([[{"function": {"name": n, "arguments": a}}] for n, a in calls])
    assert [result["content"] for (result,) in results[:2]] == ["2", "2"]
    assert "nam" in results[2][0]["content"] and "no tool 'eval'" in results[3][0]["content"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tools": [lambda x: x]}, "docstring"),
        ({"tools": [weather, weather]}, "two are called 'weather'"),
        ({"tools": "tiny:WORDS"}, "not a function"),
        ({"tokenizer": tiny.tokenizer()}, "chat template"),
    ],
)
def test_a_mistake_is_named(keys, message, recipe):
    with pytest.raises(nlcl.NlclError, match=message):
        nlcl.train(recipe | keys)


def test_a_plain_tool_runs_on_the_callers_thread():
    database = sqlite3.connect(":memory:")

    def count() -> int:
        """Counts."""
        return database.execute("select 3").fetchone()[0]

    assert (
        Toolbox([count], 1).run([[{"function": {"name": "count", "arguments": {}}}]])[0][0]["content"] == "3"
    )
    database.close()


def test_heads_score_a_whole_episode(recipe, tmp_path, encoder_folder):
    keys = {
        "demonstrations": str(tmp_path / "demos.jsonl"),
        "clirl": {"encoder": encoder_folder, "epochs": 1},
    }
    nlcl.train(recipe | keys, reward="learned", steps=1, group_size=32, evaluate=False, keep_samples="all")
    assert all(0 < sample["reward"] < 1 for sample in runs.lines(recipe, "samples"))
    assert any("tool_turns" in sample for sample in runs.lines(recipe, "samples"))


def test_an_evaluation_with_added_tools_is_not_the_runs_certificate(recipe, tmp_path):
    tools = {key: recipe.pop(key) for key in ("tools", "max_tool_calls")}
    nlcl.train(recipe | {"reward": "tiny:says_good", "constraints": {}}, steps=1)
    nlcl.eval(recipe["output"], **tools, reward="length")
    certificate = json.loads((nlcl.export(recipe["output"], tmp_path / "e") / "certificate.json").read_text())
    assert "tools" not in certificate["after"]["tested"]
