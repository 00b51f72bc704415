"""Reading and checking everything that a recipe names, before any model loads."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from nlcl.clirl.manifest import Manifest, heads_folder
from nlcl.constraints.budgets import Budget, budgets_of
from nlcl.data.demonstrations import DEFAULT_HEAD, Demonstrations, load_demonstrations
from nlcl.data.prompts import PromptSplit, prompt_key, split_prompts
from nlcl.errors import NlclError, suggestion
from nlcl.progress import notice
from nlcl.recipe import Recipe
from nlcl.signals.panel import Panel
from nlcl.storage import fingerprint, weights_hash
from nlcl.tasks.domains import Mixture

SHOWN_PROBLEMS = 5


@dataclass
class Inputs:
    prompts: PromptSplit
    mixture: Mixture
    demonstrations: Demonstrations | None  # None unless something learns from them
    panel: Panel
    budgets: dict[str, Budget]

    def fingerprints(self, recipe: Recipe) -> dict[str, str]:
        demonstrations = self.demonstrations.rows if self.demonstrations else []
        return {
            "prompts": fingerprint([prompt.row for prompt in self.prompts.training]),
            "eval_prompts": fingerprint([prompt.row for prompt in self.prompts.evaluation]),
            "demonstrations": fingerprint([asdict(row) for row in demonstrations]),
            "heads": weights_hash(heads_folder(recipe.heads)) if recipe.heads else "",
        }


def read_inputs(
    recipe: Recipe, home: Path, seen: Collection[str] = (), scoring: Recipe | None = None
) -> Inputs:
    """`home` is the run's folder, or a stand-in, where what is fitted will be found.

    `seen` holds the keys of further prompts that evaluation must avoid. `scoring` is the recipe with
    fewer signals, if not all are needed.
    """
    seen, scoring = set(seen), scoring or recipe
    manifest = Manifest.read(heads_folder(recipe.heads)) if recipe.heads else None
    demonstrations = _demonstrations(recipe, manifest)
    seen |= set(manifest.prompt_keys if manifest else ())
    seen |= {prompt_key(row.prompt) for row in (demonstrations.rows if demonstrations else ())}
    prompts = split_prompts(recipe, seen)
    mixture = Mixture(recipe, prompts)
    if recipe.evaluate and not mixture.evaluation:
        raise NlclError(
            f"eval_prompts: name them as the sets that shifts: draws on ({', '.join(recipe.shifts)})"
        )
    panel = Panel(scoring, home)
    if problems := panel.unsupported(prompts.training + prompts.evaluation):
        notice("\n  ".join([f"{len(problems)} prompts can never be paid:", *problems[:SHOWN_PROBLEMS]]))
    return Inputs(prompts, mixture, demonstrations, panel, budgets_of(recipe, panel.judges, mixture.names))


def _demonstrations(recipe: Recipe, manifest: Manifest | None) -> Demonstrations | None:
    """Given heads need them only to gain a head, to sharpen a rule or to be replayed."""
    missing = _missing_heads(recipe, manifest) if manifest else recipe.cost_heads
    is_needed = missing or recipe.rules or recipe.refresh or (recipe.learns_reward and not manifest)
    if not recipe.demonstrations or not is_needed:
        return None
    fitted = manifest.costs if manifest and recipe.refresh else []
    loaded = load_demonstrations(recipe.demonstrations, missing, recipe.rules, fitted)
    for rule in (rule for rule in recipe.rules if rule not in loaded.rules):
        notice(f"No demonstration has 'constraint: {rule}', so that rule is read from its words alone")
    return loaded


def _missing_heads(recipe: Recipe, manifest: Manifest) -> list[str]:
    if recipe.learns_reward and not manifest.has_reward:
        raise NlclError(f"heads: {recipe.heads} has no reward head; set reward: to none or another signal")
    is_bare = manifest.costs == [DEFAULT_HEAD] and len(recipe.cost_heads) == 1
    missing = [head for head in recipe.cost_heads if head not in manifest.costs and not is_bare]
    if missing and not recipe.demonstrations:
        hint = suggestion(missing[0], manifest.costs)
        raise NlclError(f"heads: {recipe.heads} has no head '{missing[0]}'; {hint}")
    return missing
