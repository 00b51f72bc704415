"""`nlcl train`."""

from contextlib import nullcontext
from typing import Any

from nlcl.errors import NlclError
from nlcl.progress import is_first_process, notice
from nlcl.recipe_files import RecipeLike, load_recipe
from nlcl.training.inputs import read_inputs
from nlcl.training.run_folder import RunFolder


def train(recipe: RecipeLike | None = None, /, **overrides: Any) -> dict[str, Any]:
    """Runs a recipe, or resumes it, and gives what `summary.json` holds.

    `recipe` is a file, a shipped name or a mapping. Overrides may have dotted keys, and may be
    a model, a tokenizer, rows, a `Dataset` or functions.
    """
    resolved = load_recipe(recipe or {}, overrides)
    if not (resolved.reward or resolved.process_reward or resolved.constraints):
        raise NlclError("the recipe has nothing to learn: give reward:, demonstrations: or constraints:")
    folder = RunFolder(resolved.output)
    inputs = read_inputs(resolved, folder.path)
    if not inputs.prompts.training:
        raise NlclError("prompts: none is left to train on once the evaluation prompts are held out")
    claim = folder.claimed(resolved, inputs.fingerprints(resolved), inputs.prompts, inputs.mixture.names)
    with claim if is_first_process() else nullcontext():
        if folder.summary_file.exists() and folder.summary()["steps"] == resolved.steps:
            notice(f"{folder.path} is finished; raise steps to go on")
            return folder.summary()

        from nlcl.training.run import run  # torch loads only once the input is known to be good

        return run(resolved, inputs, folder)
