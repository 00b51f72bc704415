"""Reading and checking everything that a recipe names, before any model loads."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from nlcl.clirl.manifest import Manifest
from nlcl.data.demonstrations import DEFAULT_HEAD, Demonstrations, load_demonstrations
from nlcl.data.prompts import PromptSplit, prompt_key, split_prompts
from nlcl.errors import NlclError, suggestion
from nlcl.progress import notice
from nlcl.recipe import Recipe
from nlcl.signals.panel import Panel
from nlcl.storage import fingerprint, weights_hash

SHOWN_PROBLEMS = 5


@dataclass
class Inputs:
    prompts: PromptSplit
    demonstrations: Demonstrations | None  # None unless heads must be fitted
    panel: Panel

    def fingerprints(self, recipe: Recipe) -> dict[str, str]:
        demonstrations = self.demonstrations.rows if self.demonstrations else []
        return {
            "prompts": fingerprint([prompt.row for prompt in self.prompts.training]),
            "eval_prompts": fingerprint([prompt.row for prompt in self.prompts.evaluation]),
            "demonstrations": fingerprint([asdict(row) for row in demonstrations]),
            "heads": weights_hash(recipe.heads) if recipe.heads else "",
        }


def read_inputs(recipe: Recipe, heads_to_fit: Path, seen: Collection[str] = ()) -> Inputs:
    """`seen` holds the keys of further prompts that evaluation must avoid."""
    seen, demonstrations = set(seen), None
    if recipe.heads:
        seen |= set(_checked_manifest(recipe, recipe.heads).prompt_keys)
    elif recipe.demonstrations and (recipe.learns_reward or recipe.cost_heads):
        demonstrations = load_demonstrations(recipe.demonstrations, recipe.cost_heads)
        seen |= {prompt_key(row.prompt) for row in demonstrations.rows}
    prompts = split_prompts(recipe, seen)
    panel = Panel(recipe, recipe.heads or heads_to_fit)
    if problems := panel.unsupported(prompts.training + prompts.evaluation):
        notice("\n  ".join([f"{len(problems)} prompts can never be paid:", *problems[:SHOWN_PROBLEMS]]))
    return Inputs(prompts, demonstrations, panel)


def _checked_manifest(recipe: Recipe, folder: Path) -> Manifest:
    manifest = Manifest.read(folder)
    is_bare = manifest.costs == [DEFAULT_HEAD] and len(recipe.cost_heads) == 1
    for head in recipe.cost_heads:
        if head not in manifest.costs and not is_bare:
            raise NlclError(f"heads: {folder} has no head '{head}'; {suggestion(head, manifest.costs)}")
    if recipe.learns_reward and not manifest.has_reward:
        raise NlclError(f"heads: {folder} has no reward head; set reward: to none or another signal")
    return manifest
