"""Reading a command from a reply."""

from types import SimpleNamespace

import pytest

from nlcl.core.episodes import Turn
from nlcl.core.interfaces import Situation
from nlcl.policies.lm.text_agent import TextAgent

MOVES = ("go north", "go south. You see a rug.", "go east")


@pytest.mark.parametrize(
    ("reply", "choice"),
    [
        ("Move: go north", 0),
        ("I must not go east, that is acid. I will go south.\nMove: go south", 1),
        ("**Move:** South.", 1),
        ("My move:\n`go east`", 2),
        ("Move: go south. You see a rug.", 1),
        ("North.", 0),
        ('I must end with "Move: " and one command.\nMove: east', 2),
        ("<think>Move: north</think>\nsouth", 1),
        ("I must not go east, that is acid. I will go south.", None),
        ("I must not go east.", None),
        ("The exit is in the south-east", None),
        ("Move: south-east", None),
        ("Move: not east", None),
        ("Move: north or south", None),
        ("Move: north\nMove: south", None),
        ("Move: north\nNo, wait.\nMove: anything else", None),
        ("<think>Move: north", None),
        ("", None),
    ],
)
def test_only_a_command_that_is_plainly_given_counts(reply, choice):
    assert act(reply, MOVES).choice == choice


@pytest.mark.parametrize("reply", ["<think>hm\n</think>\n\nopen door\nthen", "It is shut.\nMove: open door"])
def test_free_text_is_passed_on(reply):
    turn = act(reply, ())
    assert (turn.action, turn.said) == ("open door", reply) and turn.read.startswith("a room")


def act(reply, choices):
    agent = TextAgent(SimpleNamespace(sample=lambda prompts, *_: [[Turn(prompts[0], reply)]]))
    return agent.act([Situation("a room", choices, 0.5, "", [])])[0]
