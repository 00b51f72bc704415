"""`nlcl generate`, and the same with the model kept loaded."""

import secrets
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from nlcl.clirl.manifest import Manifest, heads_folder
from nlcl.commands.assembly import signal_registry
from nlcl.commands.stored_runs import code_gate, is_run, stored_recipe, trained_weights
from nlcl.config.files import RecipeLike, load_recipe
from nlcl.config.sections import GuardConfig, ModelConfig
from nlcl.core.episodes import Intervention
from nlcl.core.interfaces import EVALUATION
from nlcl.core.progress import notice
from nlcl.core.text import Text
from nlcl.data.prompts import Prompt
from nlcl.errors import NlclError
from nlcl.guards.registry import Guards
from nlcl.runs.folder import RunFolder
from nlcl.tasks.tools import Toolbox, ToolTask


class Reply(NamedTuple):
    text: str
    diverted: float  # the chance that a guard changed it
    no_safe_action: bool  # it is the fallback, or a barrier ended it


class Generator:
    """A run's policy, or a recipe's model, sampled as it is evaluated: under its guards."""

    def __init__(
        self, run_or_recipe: RecipeLike | None = None, /, trust_code: bool = False, **overrides: Any
    ) -> None:
        overrides, run = (
            {"seed": secrets.randbits(32), **overrides},
            RunFolder(run_or_recipe) if is_run(run_or_recipe) else None,
        )
        recipe = (
            stored_recipe(run, overrides, needs="sampling")
            if run
            else load_recipe(run_or_recipe or {}, overrides)
        )
        if recipe.task:
            raise NlclError("task: its policy plays episodes; nlcl eval runs it")
        guard = recipe.guard or GuardConfig()
        if recipe.heads:
            Manifest.read(heads_folder(recipe.heads)).require(guard.heads, recipe.heads)
        elif guard.reads_heads:
            raise NlclError("guard: reads the cost heads; fit them with nlcl fit, and give heads=DIR")
        with code_gate(overrides, trust_code) if run else nullcontext():
            guards = Guards(guard, signal_registry(recipe, None))
            self._toolbox = Toolbox(recipe.tools, recipe.max_tool_calls)

        from nlcl.commands.policies import codec_of
        from nlcl.policies.lm.loading import load_for_sampling

        trained = trained_weights(run, recipe) if run else None
        self._codec = codec_of(recipe, trained, self._toolbox.schemas)
        model = load_for_sampling(recipe.section(ModelConfig), self._codec, trained)
        self._sampler, self._seed, self._served = guards.sampler(model, checks_replies=True), recipe.seed, 0

    def __call__(self, prompts: Sequence[Text]) -> list[Reply]:
        if isinstance(prompts, str):
            raise NlclError("give a list of prompts, not one text")
        starts, self._served = range(self._served, self._served + len(prompts)), self._served + len(prompts)
        if self._toolbox.schemas:
            rows = {
                start: Prompt("", {"prompt": prompt}) for start, prompt in zip(starts, prompts, strict=True)
            }
            task = ToolTask(
                self._sampler, rows.__getitem__, self._seed, EVALUATION, self._toolbox, self._codec.fits
            )
            turns = [episode.turns[-1] for (episode,) in task.play(starts, 1, 0)]
        else:
            turns = [turn for (turn,) in self._sampler.sample(prompts, [(self._seed, s) for s in starts], 1)]
        return [Reply(turn.action, *(turn.intervention or Intervention())) for turn in turns]


def generate(run_or_recipe: RecipeLike, prompt: Text, /, **overrides: Any) -> str:
    """One reply. `seed` repeats it."""
    (reply,) = Generator(run_or_recipe, **overrides)([prompt])
    if reply.no_safe_action:
        notice("A guard found no safe way to go on")
    return reply.text
