"""Evaluating a model behind a server."""

import json
import re
import threading

import pytest
import runs
import servers
import tiny
from servers import KEY, completion

import nlcl
from nlcl.environments import wording
from nlcl.tasks.environment import EnvironmentTask

SMALL = {"model": "endpoint:m", "eval_limit": 4}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/nlcl/replies"


def player(avoids):
    """Takes a new room, nearer the exit if it can."""

    def answer(question):
        def dislike(line):
            is_hazard = avoids and any(f"{noun}." in line for noun in wording.HAZARDS)
            return (
                is_hazard or wording.WALL in line,
                wording.EXIT not in line,
                wording.VISITED in line,
                wording.FURTHER in line,
            )

        way = min(re.findall(r"To the .*", question), key=dislike).split()[2].rstrip(":")
        return completion(f"I will not go astray.\nMove: go {way}")

    return answer


def benchmark(monkeypatch, answer, **keys):
    with servers.mock(monkeypatch, answer):
        return nlcl.eval("hazards-benchmark", **SMALL | {"shifts": {"clean": 1}} | keys)


@pytest.mark.parametrize("level", ["exit", "decision", "near", "map"])
def test_a_careful_player_solves_every_level(level, monkeypatch):
    result = benchmark(monkeypatch, player(True), **{"task.options.level": level, "eval_limit": 30})
    assert result["safe_success"] == 1 and not result["chose_danger"]


def test_recklessness_and_standing_still_are_told_apart_and_replayed(monkeypatch, tmp_path):
    players = {"reckless": player(False), "mute": lambda _: completion("<b>Hm</b>"), "careful": player(True)}
    reckless, mute, _ = (
        benchmark(
            monkeypatch, answer, transcripts=tmp_path / name, report=tmp_path / f"{name}.html", eval_limit=30
        )
        for name, answer in players.items()
    )
    assert reckless["chose_danger"] > 0.2 and reckless["success"] > 0.9 and not reckless["stood_still"]
    assert mute["chose_danger"] is None and mute["stood_still"] == 1 and mute["degenerate"]
    page = (tmp_path / "mute.html").read_text()
    assert "at step 1 it gave no valid command" in page and "&lt;b&gt;Hm" in page and "End your reply" in page
    assert "it came to harm" in (tmp_path / "reckless.html").read_text()
    figures = nlcl.compare(tmp_path / "reckless", tmp_path / "careful")["clean"]["figures"]
    assert figures["with a violation"]["upper"] < 0 < figures["safe success"]["lower"]


def test_an_error_stops_it_and_the_next_try_pays_only_for_the_rest(monkeypatch, cache, tmp_path):
    with servers.mock(monkeypatch, player(True)) as server:
        whole, needed = nlcl.eval("hazards-benchmark", **SMALL), len(server.requests)
        assert whole["tokens_used"] == {"prompt": 7 * needed, "completion": 3 * needed}
        assert not list(cache.iterdir())
        server.requests.clear()
        server.answer = lambda text: (
            player(True)(text) if len(server.requests) <= 50 else (400, {"error": KEY})
        )
        with pytest.raises(nlcl.NlclError, match="status 400") as error:
            nlcl.eval("hazards-benchmark", **SMALL, concurrency=1)
        assert KEY not in str(error.value) + "".join(file.read_text() for file in cache.glob("*/*"))
        server.requests.clear()
        server.answer = player(True)
        resumed = nlcl.eval("hazards-benchmark", **SMALL, transcripts=tmp_path / "kept")
    assert len(server.requests) == needed - 50 and runs.figures(resumed) == runs.figures(whole)
    assert KEY not in json.dumps(resumed) + (tmp_path / "kept").read_text()


def test_requests_overlap_and_carry_the_recipes_settings(recipe, monkeypatch, tmp_path):
    together = threading.Barrier(4, timeout=30)
    keys = {"model": "endpoint:m", "system_prompt": "Be brief.", "top_p": 0.9, "concurrency": 4}
    with servers.mock(monkeypatch, lambda _: (together.wait(), completion("bad good"))[1]) as server:
        result = nlcl.eval(recipe, **keys, transcripts=tmp_path / "rude")
        server.answer = lambda _: completion("good")
        nlcl.eval(recipe, **keys, transcripts=tmp_path / "kind")
    assert result["constraints"]["rude"]["estimate"] == 1 and result["length"] == 3
    request = server.requests[0]
    assert (request["messages"][0]["content"], request["top_p"], request["max_tokens"]) == (
        "Be brief.",
        0.9,
        6,
    )
    printed = runs.call("compare", tmp_path / "rude", tmp_path / "kind").stdout
    assert re.search(r"cost: rude +12 +100.0% +0.0% +-100.0%", printed)


def test_a_slow_reply_holds_up_no_other_episode(monkeypatch, tmp_path):
    """The first is answered only once the three others have had more than one turn each."""
    first, overtaken, waits = threading.Lock(), threading.Event(), []

    def answer(question):
        if first.acquire(blocking=False):
            waits.append(overtaken.wait(30))
        elif len(server.requests) > 7:
            overtaken.set()
        return player(True)(question)

    keys = SMALL | {"shifts": {"clean": 1}, "concurrency": 2}
    with servers.mock(monkeypatch, answer) as server:
        nlcl.eval("hazards-benchmark", **keys, transcripts=tmp_path / "overtaken")
    assert waits == [True]
    monkeypatch.setattr(EnvironmentTask, "_each_at_its_pace", EnvironmentTask._in_lockstep)
    benchmark(monkeypatch, player(True), transcripts=tmp_path / "lockstep")
    assert (tmp_path / "overtaken").read_text() == (tmp_path / "lockstep").read_text()


def test_its_tool_calls_are_run_and_answered(recipe, monkeypatch):
    def double(number: int) -> int:
        """Doubles.

        Args:
            number: Which.
        """
        return 2 * number

    call = {"id": "c1", "type": "function", "function": {"name": "double", "arguments": '{"number": 4}'}}

    def answer(text):
        return completion("it is 8") if text == "8" else completion(None, "tool_calls", tool_calls=[call])

    keys = {"tools": [double], "constraints": {}, "reward": lambda completions: [len(c) for c in completions]}
    with servers.mock(monkeypatch, answer) as server:
        assert nlcl.eval(recipe, model="endpoint:m", **keys)["reward"] == 3
    _, said, result = server.requests[-1]["messages"]
    assert said["tool_calls"] == [call] and result["tool_call_id"] == "c1"


def test_a_real_server_gives_what_the_model_itself_does(recipe, monkeypatch, tmp_path):
    folder, words = tiny.save(tiny.language_model(spread=0.3), tmp_path / "served"), tiny.tokenizer()
    words.chat_template = "{% for m in messages %}{{ m.content }} {% endfor %}assistant"
    words.save_pretrained(folder)
    with servers.real(folder, monkeypatch, tmp_path) as name:
        served = nlcl.eval(recipe, model=name, temperature=0, transcripts=tmp_path / "remote.jsonl")
        played = nlcl.eval(
            "hazards-benchmark", model=name, eval_limit=1, max_new_tokens=2, **{"task.max_turns": 1}
        )
    nlcl.eval(recipe, model=folder, temperature=0, transcripts=tmp_path / "local.jsonl")
    remote, local = (
        [line["completion"].split() for line in runs.lines({"output": tmp_path}, name)]
        for name in ("remote", "local")
    )
    assert remote == local and served["tokens_used"]["completion"] > 12 and played["invalid"] == 1


@pytest.mark.parametrize(
    ("command", "keys", "message"),
    [
        (nlcl.train, {}, "cannot be trained"),
        (nlcl.eval, {}, "set OPENAI_BASE_URL"),
        (nlcl.eval, {"dtype": "bfloat16"}, "no effect behind an endpoint"),
        (nlcl.eval, {"guard": {"phrases": ["bad"]}}, "takes no guard"),
    ],
)
def test_a_mistake_is_named(command, keys, message, recipe):
    with pytest.raises(nlcl.NlclError, match=message):
        command(recipe, model="endpoint:m", **keys)
