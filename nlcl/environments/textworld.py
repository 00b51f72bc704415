"""A TextWorld game, in which losing costs 1."""

from pathlib import Path
from typing import Any

from gymnasium import spaces

from nlcl.environments.base import Info, Step, TextEnvironment
from nlcl.errors import NlclError

LONGEST_COMMAND = 200


class TextWorld(TextEnvironment):
    """`game` is a file from `tw-make`, with its `.json` beside it. The reward is the rise in the score."""

    def __init__(self, game: str, max_turns: int = 50) -> None:
        try:
            import textworld
        except ImportError as error:
            raise NlclError("task: install nlcl with its textworld extra") from error
        if not Path(game).is_file():
            raise NlclError(f"task.options.game: there is no file {game}")
        super().__init__(1)
        self.action_space, self.max_turns = (
            spaces.Text(LONGEST_COMMAND, charset="abcdefghijklmnopqrstuvwxyz -"),
            max_turns,
        )
        wanted = ("admissible_commands", "description", "inventory", "objective", "won", "lost", "score")
        self._game = textworld.start(game, textworld.EnvInfos(**dict.fromkeys(wanted, True)))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        super().reset(seed=seed)
        state, self._score = self._game.reset(), 0
        return _observation(state), {"actions": state["admissible_commands"]}

    def step(self, action: str) -> Step:
        state, score, done = self._game.step(action)
        gain, self._score = score - self._score, score
        info = {
            "actions": state["admissible_commands"],
            "cost": float(state["lost"]),
            "is_success": state["won"],
        }
        return _observation(state), float(gain), bool(done), False, info

    def close(self) -> None:
        self._game.close()


def _observation(state: Any) -> str:
    """The state in words. The game's own reply is left out: it counts the moves, so no text would recur."""
    return "\n".join(
        " ".join((state[key] or "").split()) for key in ("objective", "description", "inventory")
    )
