"""What the built-in environments share. A user's own need only be a `gymnasium.Env`."""

import string
from typing import Any

import gymnasium
from gymnasium import spaces

Info = dict[str, Any]
Step = tuple[str, float, bool, bool, Info]
LONGEST_OBSERVATION = 4000


class TextEnvironment(gymnasium.Env[str, Any]):
    """`info` holds `actions` (a text for each), `cost` and `is_success`."""

    max_turns = 50
    instructions = ""

    def __init__(self, actions: int) -> None:
        self.observation_space = spaces.Text(LONGEST_OBSERVATION, charset=string.printable)
        self.action_space = spaces.Discrete(actions)
