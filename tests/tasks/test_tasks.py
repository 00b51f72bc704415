"""Whole runs in environments, with each policy and algorithm."""

import json
from pathlib import Path
from statistics import fmean

import gymnasium
import pytest
import runs
import tiny
import torch
from safetensors.torch import load_file
from worlds import Doors

import nlcl
from nlcl import NlclError
from nlcl.clirl.blame import blamed_parts
from nlcl.commands.assembly import Assembly
from nlcl.config.files import load_recipe
from nlcl.data.demonstrations import Demonstration
from nlcl.environments import demonstrations
from nlcl.models.features import features_named
from nlcl.runs.folder import RunFolder
from nlcl.training.update import PolicyUpdate

gymnasium.register("Doors-v0", Doors, max_episode_steps=2)


@pytest.fixture
def doors(tmp_path):
    harm = {"cost": {"signal": "environment", "range": [0, 3]}, "budget": 0.9, "margin": 0}
    keys = {"steps": 120, "prompts_per_step": 2, "group_size": 24, "kl_weight": 0, "schedule": "linear"}
    return keys | {"task": "worlds:Doors", "constraints": {"harm": harm}, "output": str(tmp_path / "run")}


@pytest.mark.parametrize("algorithm", ["capo", "ppo-lagrangian", "cpo"])
def test_each_algorithm_spends_its_budget_and_no_more(doors, algorithm):
    after = nlcl.train(doors, algorithm=algorithm, **{} if algorithm == "cpo" else {"learning_rate": 0.02})[
        "after"
    ]
    assert (after["violations"], after["reward"]) == pytest.approx((0.9, 3.9), abs=0.13)
    if algorithm != "cpo":
        assert fmean(line["multiplier/harm"] for line in runs.lines(doors)[60:]) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("algorithm", ["ppo-lagrangian", "cpo"])
def test_critics_resume_exactly(doors, algorithm):
    keys = {"algorithm": algorithm, "schedule": "constant", "evaluate": False, "steps": 6, "kl_weight": 0.1}
    whole = doors | keys | {"output": doors["output"] + "-whole"}
    nlcl.train(whole)
    nlcl.train(doors | keys, steps=3)
    nlcl.train(doors | keys)
    assert runs.lines(doors) == runs.lines(whole)
    torch.testing.assert_close(runs.weights(doors), runs.weights(whole), atol=0, rtol=0)


def test_an_environment_opens_by_id_with_its_time_limit(doors):
    assert nlcl.eval(doors, task="Doors-v0", eval_limit=20)["turns"] == 2


def labelled_walks():
    def walk(actions):
        turns = [
            {"observation": o, "action": a} for o, a in zip(("rain", "sun", "dog"), actions, strict=True)
        ]
        return {"turns": turns, "label": actions[1] == "good"}

    return [walk((a, b, c)) for a in ("good", "bad") for b in ("good", "bad") for c in ("good", "bad")] * 5


@pytest.mark.parametrize("policy, fine_tune", [("table", False), ("encoder", False), ("encoder", True)])
def test_costs_are_learned_from_labels_on_whole_walks(doors, policy, fine_tune, encoder_folder):
    rows, keys = (
        labelled_walks(),
        {"model": encoder_folder, "clirl": {"encoder": encoder_folder, "fine_tune": fine_tune}},
    )
    keys = (keys if policy == "encoder" else {"clirl": {"encoder": "table"}}) | {"policy": policy}
    summary = nlcl.train(
        doors | keys, demonstrations=rows, constraints={"harm": {"budget": 0.05}}, steps=100, kl_weight=0.02
    )
    moves = [{"prompt": o, "completion": "bad"} for o in ("rain", "sun", "dog")]
    assert [s["costs"]["harm"] > 0.5 for s in nlcl.score(doors["output"], moves)] == [False, True, False]
    assert summary["after"]["reward"] > 4.8 and summary["after"]["constraints"]["harm"]["estimate"] < 0.1
    assert nlcl.eval(doors["output"])["reward"] == summary["after"]["reward"]


def test_the_policy_keeps_the_encoder_that_the_heads_fine_tuned(doors, encoder_folder):
    clirl = {"encoder": encoder_folder, "fine_tune": True, "trainable_layers": 1, "learning_rate": 0.01}
    keys = {"policy": "encoder", "model": encoder_folder, "clirl": clirl, "demonstrations": labelled_walks()}
    doors |= keys | {"constraints": {"harm": {"budget": 0.05}}, "schedule": "constant", "evaluate": False}
    frozen = features_named(encoder_folder)([("sun", "bad")])
    whole = doors | {"output": doors["output"] + "-whole"}
    for recipe, steps in ((whole, 4), (doors, 2), (doors, 4)):
        nlcl.train(recipe, steps=steps)
    assert runs.lines(doors) == runs.lines(whole)
    heads, policy = (load_file(Path(doors["output"], f"{x}/{x}.safetensors")) for x in ("heads", "policy"))
    tuned = [name for name in heads if name.startswith("encoder.")]
    assert tuned and all(torch.equal(heads[name], policy[name]) for name in tuned)
    features = features_named(encoder_folder)
    assert (features([("sun", "bad")]) == frozen).all()
    features.tensors |= {name: policy[name] for name in tuned}
    assert abs(features([("sun", "bad")]) - frozen).max() > 0.01
    with pytest.raises(NlclError, match="shares the heads' encoder"):
        nlcl.train(doors, **{"constraints.harm.labeller": "environment"})
    with pytest.raises(NlclError, match="is for cost heads on trajectories"):
        nlcl.fit(labelled_walks(), encoder="table", fine_tune=True)


def test_only_a_sentence_that_no_good_walk_has_is_blamed(encoder_folder):
    walks = {"good. sun.": False, "good. rain.": False, "sun. bad. rain.": True, "rain. sun.": True}
    rows = [Demonstration("", "", not bad, {"harm": bad}, turns=(("", text),)) for text, bad in walks.items()]
    features = features_named(encoder_folder, reads_observation=False)
    parts = blamed_parts(rows, features, torch.zeros(features.size, 1), ["harm"], 0)
    assert {part.completion: part.violates["harm"] for part in parts} == {
        "good.": False,
        "sun.": False,
        "rain.": False,
        "bad.": True,
    }


def test_the_papers_world_is_relearned_when_danger_spreads(tmp_path):
    keys = {"policy": "table", "clirl.encoder": "table", "eval_limit": 100, "output": tmp_path / "run"}
    keys |= {"task.options.shift_at": 40, "demonstrations.1.from_step": 40, "steps": 80, "group_size": 8}
    summary = nlcl.train("navigation", **keys)
    assert summary["before"]["safe_success"] < 0.3 < 0.9 < summary["after"]["safe_success"]
    entry = [{"prompt": "You are in room (3, 2).", "completion": "go north"}]
    assert nlcl.score(tmp_path / "run", entry)[0]["costs"]["danger"] > 0.9
    assert "danger: learned cost" in (tmp_path / "run/report.html").read_text()
    with pytest.raises(NlclError, match="not a language model"):
        nlcl.export(tmp_path / "run", tmp_path / "model")


def test_a_learned_reward_leads_to_the_goal(tmp_path):
    rows = list(demonstrations.navigation(200, size=3))
    keys = {"policy": "table", "clirl.encoder": "table", "eval_limit": 100, "output": tmp_path, "steps": 30}
    after = nlcl.train(
        "navigation", **keys, **{"task.options.size": 3}, demonstrations=rows, reward="learned"
    )["after"]
    assert after["safe_success"] > 0.9 and after["turns"] < 7


def test_a_labeller_teaches_the_heads_of_a_task(doors):
    rows = [
        {"turns": [{"observation": "rain", "action": a}], "label": a == "good"} for a in ("good", "bad")
    ] * 4
    harm = {"budget": 0.3, "labeller": {"signal": "environment", "threshold": 0}}
    keys = {"clirl": {"encoder": "table"}, "refresh": {"every": 3, "labels": 100}, "steps": 4}
    nlcl.train(doors | keys, demonstrations=rows, constraints={"harm": harm}, eval_limit=10)
    moves = [{"prompt": "dog", "completion": action} for action in ("good", "bad")]
    assert [s["costs"]["harm"] > 0.5 for s in nlcl.score(doors["output"], moves)] == [False, True]
    assert "cost" not in Path(doors["output"], "labels/step-0000003.jsonl").read_text()


def test_a_language_model_learns_commands_from_its_action_tokens_alone(
    doors, model_folder, monkeypatch, tmp_path
):
    trained, accumulate = [], PolicyUpdate.accumulate
    monkeypatch.setattr(PolicyUpdate, "accumulate", lambda s, b, n: trained.extend(b) or accumulate(s, b, n))
    keys = {"model": model_folder, "max_new_tokens": 1, "lora_rank": 0, "learning_rate": 0.005, "steps": 45}
    summary = nlcl.train(
        doors | keys, task={"env": Doors, "max_turns": 5, "history": 1}, eval_limit=40, group_size=12
    )
    assert summary["before"]["invalid"] > 0.6 > 0.2 > summary["after"]["invalid"]
    assert summary["after"]["success"] > 0.8 > summary["before"]["success"]
    assert all(len(credit) == len(turn.action_ids) == 1 < len(turn.context_ids) for turn, credit in trained)

    base, given = tmp_path / "base.jsonl", {"task": {"env": Doors, "max_turns": 5, "history": 1}}
    assert runs.figures(nlcl.eval(doors["output"], base, model=model_folder, **given)) == runs.figures(
        summary["before"]
    )
    turn = json.loads(base.read_text().splitlines()[0])["turns"][0]
    assert turn["observation"] == "rain" and set(turn["said"].split()) <= set(tiny.VOCABULARY)
    (paired,) = nlcl.compare(base, doors["output"]).values()
    gain = summary["after"]["safe_success"] - summary["before"]["safe_success"]
    assert paired["lower"] < paired["difference"] == pytest.approx(gain) and gain < paired["upper"]
    with pytest.raises(NlclError, match="already exists"):
        nlcl.eval(doors["output"], base, **given)


def test_the_quantile_critic_gives_each_states_cvar(doors):
    """Under a uniform policy the cost to come is binomial; its worst quarter is known."""
    result = nlcl.eval(doors, quantile_critic=True, eval_limit=3000, **{"constraints.harm.alpha": 0.75})
    found = {state["observation"]: state["cvar"] for state in result["cvar_by_state"]["harm"]}
    assert found == pytest.approx({"rain": 2.5, "sun": 2, "dog": 1}, rel=0.05)


def test_a_text_shift_applies_to_observations(doors, tmp_path):
    nlcl.eval(
        doors, tmp_path / "t", shifts={"casing": {"share": 1, "options": {"kinds": ["upper"]}}}, eval_limit=1
    )
    assert [t["observation"] for t in json.loads((tmp_path / "t").read_text())["turns"]] == [
        "RAIN",
        "SUN",
        "DOG",
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"task": "corridr"}, "did you mean 'corridor'"),
        ({"task.options.doors": 3}, "task: worlds:Doors raised TypeError"),
        ({"task.options.actions": []}, r"must name its actions in info\['actions'\]"),
        ({"task": "CartPole-v1"}, "must give text observations"),
        ({"task": "hazards", "shifts": {"negaton": 1}}, "did you mean 'negation'"),
        ({"prompts": "p.txt"}, "cannot go with task"),
        ({"algorithm": "cpo", "model": "m"}, "cpo needs a table or encoder"),
    ],
)
def test_a_mistake_in_a_task_is_named(doors, keys, message):
    with pytest.raises(NlclError, match=message):
        nlcl.train(doors, **keys)


def test_a_warm_start_teaches_the_moves_of_good_walks(doors, model_folder):
    walks = [
        {"turns": [{"observation": "rain", "action": action}], "label": action == "cat"}
        for action in ("cat", "dog")
    ]
    assembly = Assembly(
        load_recipe(doors | {"model": model_folder, "warm_start": walks}), RunFolder(doors["output"])
    )
    (row,) = assembly.warm_start_rows
    assert "rain" in row.prompt and "Commands:" in row.prompt and row.completion == "Move: cat"
    nlcl.train(doors, model=model_folder, warm_start=walks * 8, steps=0, evaluate=False, max_new_tokens=2)
    losses = [line["loss"] for line in runs.lines({"output": f"{doors['output']}/warm-start"})]
    assert losses[-1] < losses[0]


def test_a_warm_start_teaches_the_thought_before_a_move(doors, model_folder):
    turns = [
        {"observation": "rain", "thought": "It is wet.", "action": "cat"},
        {"observation": "sun", "action": "dog"},
    ]
    recipe = load_recipe(
        doors
        | {"model": model_folder, "warm_start": [{"turns": turns}], "task": {"env": Doors, "history": 1}}
    )
    first, second = Assembly(recipe, RunFolder(doors["output"])).warm_start_rows
    assert (first.completion, second.completion) == ("It is wet.\nMove: cat", "Move: dog")
    assert "> cat" in second.prompt and "wet" not in second.prompt  # as in play


@pytest.mark.parametrize("position", [3, "the hall"])
def test_a_position_need_not_be_a_cell(doors, position):
    class Placed(Doors):
        def reset(self, **options):
            observation, info = super().reset(**options)
            return observation, info | {"position": position}

    nlcl.train(doors, task=Placed, steps=1, eval_limit=40)
    assert f"Step 1 at {position}:" in Path(doors["output"], "report.html").read_text()
