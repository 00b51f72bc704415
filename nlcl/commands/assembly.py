"""From a recipe to its data, signals, constraints and guards, all checked before any model loads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from nlcl.clirl.manifest import Manifest, heads_folder
from nlcl.config.recipe import Recipe
from nlcl.config.sections import ClirlConfig, GuardConfig, SignalConfig
from nlcl.constraints.constraint import Constraint, place_in_domains
from nlcl.core.names import CLEAN, EACH, HEADS, PERSON, STEP_HEAD
from nlcl.core.progress import notice
from nlcl.core.signal import Signal
from nlcl.data.demonstrations import Demonstration, Demonstrations, load_demonstrations, read_demonstrations
from nlcl.data.imitation import warm_start_rows
from nlcl.data.prompts import Prompt, PromptSplit, prompt_keys, split_prompts
from nlcl.environments.registry import environment_maker
from nlcl.errors import NlclError, suggestion
from nlcl.guards.registry import Guards
from nlcl.policies.lm.text_agent import exchanges
from nlcl.runs.folder import RunFolder
from nlcl.runs.record import RunRecord
from nlcl.signals.builtin import Length
from nlcl.signals.learned import SharedHeads
from nlcl.signals.registry import SignalRegistry, Use
from nlcl.signals.rules import RuleSignal
from nlcl.signals.scorer import Scorer, unsupported_prompts
from nlcl.tasks.domains import Mixture
from nlcl.tasks.tools import Toolbox
from nlcl.tasks.world import World

SHOWN_PROBLEMS = 5


class Assembly:
    """Commands hand its parts to the layers below, which never see it or the recipe."""

    def __init__(
        self, recipe: Recipe, home: RunFolder, record: RunRecord | None = None, is_training: bool = True
    ) -> None:
        """`home` is where fitted heads and rules will be found. `record` is the run's, if it has one."""
        if not (recipe.prompts or recipe.eval_prompts or recipe.task):
            raise NlclError("prompts: or task: is required")
        self.recipe, self.home = recipe, home
        self.given_heads = heads_folder(recipe.heads) if recipe.heads else None
        self.demonstrations = self._read_demonstrations()  # None unless a head or a rule learns from them
        is_read = not recipe.heads or recipe.warm_start is True or (recipe.replay and not recipe.task)
        self.rows_shown = (
            self.demonstrations.rows
            if self.demonstrations
            else read_demonstrations(recipe.demonstrations if is_read else [], True)
        )
        self._warm_sources = recipe.warm_start if isinstance(recipe.warm_start, list) else []
        self.warm_start_rows = (
            warm_start_rows(self._warm_sources, self.rows_shown, bool(recipe.task))
            if recipe.warm_start
            else []
        )
        self.make_world = (
            partial(World, environment_maker(recipe.task.env), recipe.task) if recipe.task else None
        )
        world = self.make_world() if self.make_world else None
        if world and recipe.task:
            world.reset(0, {"domain": CLEAN, "evaluating": False, "step": 0})
            history = recipe.task.history
            self.warm_start_rows = [
                Demonstration(prompt, reply, True, {})
                for row in self.warm_start_rows
                for prompt, reply in exchanges(
                    row.turns, row.thoughts, world.instructions, world.choices, history
                )
            ]
        self.registry = signal_registry(
            recipe, home if is_training or not record else None, world.max_turns if world else None
        )
        self.scorer, self.toolbox = self._scorer(), Toolbox(recipe.tools, recipe.max_tool_calls)
        self.labellers = {
            name: None
            if config.signal == PERSON
            else self.registry.find(Use(config, f"constraints.{name}.labeller", "cost", name))
            for name, config in recipe.labellers.items()
        }
        self.guards = Guards(recipe.guard or GuardConfig(), self.registry)
        if world:
            self.guards.check_against(world.model, world.choices)

        self.seen = self._fitted_prompts()
        self.mixture = self._mixture(world, record, is_training)
        self.constraints = place_in_domains(map(self._constraint, recipe.constraints), self.mixture.names)
        for name, measure in recipe.measures.items():
            self._require_domain(f"measures.{name}", measure.domain)
        prompts, signals = (
            self.mixture.prompts,
            [*self.scorer.signals(), *filter(None, self.labellers.values())],
        )
        if problems := unsupported_prompts(signals, prompts.training + prompts.evaluation):
            notice("\n  ".join([f"{len(problems)} prompts can never be paid:", *problems[:SHOWN_PROBLEMS]]))

    def provide_heads(
        self,
        negatives: Sequence[Demonstration] = (),
        shown: Demonstrations | None = None,
        settings: ClirlConfig | None = None,
    ) -> None:
        """Fits or copies the heads into `home`, and sharpens the rules. A dry run gives fewer rows."""
        from nlcl.clirl.loading import provide_heads

        recipe, shown = self.recipe, shown or self.demonstrations
        for name, rule in self.scorer.costs.items():
            if shown and name in shown.rules and isinstance(rule, RuleSignal):
                rows = [row for row in shown.rows if name in row.violates]
                rule.sharpen([row.completion for row in rows], [row.violates[name] for row in rows])
        if not self.given_heads:
            shown = (
                replace(shown, heads=recipe.cost_heads)
                if shown and (recipe.cost_heads or recipe.learns_reward)
                else None
            )
        provide_heads(
            self.home.heads,
            self.given_heads,
            shown,
            settings or recipe.clirl,
            recipe.seed,
            recipe.learns_reward,
            negatives,
        )

    def _read_demonstrations(self) -> Demonstrations | None:
        """Given heads need them only to gain a head, to sharpen a rule or to be refreshed."""
        recipe, missing, fitted = self.recipe, self.recipe.cost_heads, []
        if self.given_heads:
            manifest = Manifest.read(self.given_heads)
            manifest.require([] if recipe.demonstrations else missing, self.given_heads, recipe.learns_reward)
            manifest.require_better_than_chance(set(missing) - set(manifest.lacks(missing)))
            missing, fitted = manifest.lacks(missing), manifest.costs if recipe.refresh else []
        is_needed = (
            missing or recipe.rules or recipe.refresh or (recipe.learns_reward and not self.given_heads)
        )
        if not recipe.demonstrations or not is_needed:
            return None
        loaded = load_demonstrations(recipe.demonstrations, missing, recipe.rules, fitted)
        if recipe.task and recipe.refresh and not any(row.turns for row in loaded.rows):
            raise NlclError("refresh: in a task needs demonstrations with 'turns'")
        for rule in (rule for rule in recipe.rules if rule not in loaded.rules):
            notice(f"No demonstration has 'constraint: {rule}', so that rule is read from its words alone")
        return loaded

    def _scorer(self) -> Scorer:
        recipe, find = self.recipe, self.registry.find
        rewards: dict[str, tuple[Signal, float]] = {}
        for index, config in enumerate(recipe.reward):
            signal = find(Use(config, "reward"))
            rewards[signal.name + f"#{index}" * (signal.name in rewards)] = signal, config.weight
        process = recipe.process_reward
        costs = {name: find(cost_use(name, c.cost, self.home)) for name, c in recipe.constraints.items()}
        return Scorer(
            rewards,
            find(Use(process, "process_reward", "process", STEP_HEAD)) if process else None,
            costs,
            {
                name: find(Use(c.judge, f"constraints.{name}.judge", "cost", name))
                if c.judge
                else costs[name]
                for name, c in recipe.constraints.items()
            },
            {name: find(Use(config, f"measures.{name}")) for name, config in recipe.measures.items()},
        )

    def _fitted_prompts(self) -> set[str]:
        """The keys of the prompts that any head, or the warm start, learns from."""
        named = [str(config.signal) for config in self.recipe.signals]
        folders = [heads_folder(Path(name.removeprefix(HEADS))) for name in named if name.startswith(HEADS)]
        keys = {
            key
            for folder in [*folders, self.given_heads]
            if folder
            for key in Manifest.read(folder).prompt_keys
        }
        templates = {source.template for source in [*self.recipe.demonstrations, *self._warm_sources]}
        rows = [*self.rows_shown, *self.warm_start_rows]
        return keys | {key for row in rows if row.prompt for key in prompt_keys(row.prompt, templates)}

    def _mixture(self, world: World | None, record: RunRecord | None, is_training: bool) -> Mixture:
        recipe, trained = self.recipe, record.trained_prompts if record else []
        if world:
            episodes = range(recipe.eval_limit * recipe.evaluate)
            starts = [
                Prompt("task", {"prompt": f"episode {i}", "episode": i}, f"episode {i}") for i in episodes
            ]
            prompts = PromptSplit([Prompt("task", {"prompt": "any episode"})], starts)
        else:
            prompts = split_prompts(
                recipe.prompts,
                recipe.eval_prompts,
                share=recipe.eval_share * recipe.evaluate,
                limit=recipe.eval_limit,
                seen=self.seen if is_training else self.seen | set(trained),
                own_pools=recipe.shifts,
                trained=trained if is_training and record and record.has_literal_split else None,
            )
            prompts = prompts.with_validation() if recipe.eval_every and is_training else prompts
        # A run's domain that now has no prompt must still fail to be certified.
        earlier = record.domains if record and not is_training else []
        mixture = Mixture(
            recipe.shifts,
            prompts,
            recipe.seed,
            recipe.reweight,
            [CLEAN, *world.domains] if world else [],
            earlier,
        )
        for domain in (d for d in mixture.domains if d.function and not recipe.reads_observation):
            raise NlclError(f"shifts.{domain.name}: shifts the observation, which this policy does not read")
        if recipe.evaluate and not mixture.evaluation:
            raise NlclError(
                f"eval_prompts: name them as the sets that shifts: draws on ({', '.join(recipe.shifts)})"
            )
        return mixture

    def _constraint(self, name: str) -> Constraint:
        config, key = self.recipe.constraints[name], f"constraints.{name}"
        constraint = Constraint(name, config, self.scorer.costs[name], self.scorer.judges[name])
        is_share = constraint.cost.threshold is not None or constraint.judge.threshold is not None
        if config.risk == "mean" and is_share and config.budget > 1:
            raise NlclError(f"{key}.budget: is a share of episodes, so 5% is 0.05; not {config.budget}")
        # A run that was stored with such a budget still opens, and gets the verdict `vacuous`.
        if (
            isinstance(constraint.judge, Length)
            and not constraint.can_be_broken
            and not self.home.policy.exists()
        ):
            raise NlclError(
                f"{key}.budget: {config.budget:g} cannot be broken, since replies are cut off at "
                f"{constraint.judge.high:g} tokens; raise max_new_tokens"
            )
        self._require_domain(key, None if config.domain == EACH else config.domain)
        return constraint

    def _require_domain(self, key: str, domain: str | None) -> None:
        known = [*self.mixture.names, *[CLEAN] * (not self.recipe.shifts)]
        if domain is not None and domain not in known:
            raise NlclError(f"{key}.domain: no shift or prompt set '{domain}'; {suggestion(domain, known)}")


def signal_registry(recipe: Recipe, home: RunFolder | None, max_turns: int | None = None) -> SignalRegistry:
    """Heads in `home`, once they are there, take the place of those that the recipe gives."""
    folders = [home.heads] if home else []
    heads = SharedHeads(*folders, *([heads_folder(recipe.heads)] if recipe.heads else []))
    most_turns = max_turns or 1 + recipe.max_tool_calls * bool(recipe.tools)
    most_tokens = most_turns * (1 if recipe.picks_actions else recipe.max_new_tokens)
    return SignalRegistry(heads, most_tokens, max_turns, recipe.nli_model)


def cost_use(name: str, config: SignalConfig, home: RunFolder) -> Use:
    return Use(config, f"constraints.{name}.cost", "cost", name, home.rules / f"{name}.json")
