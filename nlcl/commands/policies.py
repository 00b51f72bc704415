"""From a recipe to its policy, and to the tasks that the policy plays."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from nlcl.clirl.manifest import Manifest
from nlcl.commands.assembly import Assembly
from nlcl.commands.fingerprints import everything_tested, samples_hash
from nlcl.config.recipe import Recipe
from nlcl.config.sections import DecodingConfig, ModelConfig
from nlcl.core.episodes import Episode
from nlcl.core.interfaces import EVALUATION, REFERENCE, TRAINING, VALIDATION, Agent, Sampler, Task
from nlcl.core.names import ENDPOINT, LM, TABLE
from nlcl.core.progress import progress
from nlcl.core.text import Row
from nlcl.core.thinking import answer_of
from nlcl.data.demonstrations import Demonstration
from nlcl.data.imitation import is_worth_imitating
from nlcl.data.prompts import MOST_VALIDATED, Prompt, PromptSplit, prompt_key
from nlcl.errors import NlclError
from nlcl.models.endpoint import Endpoint
from nlcl.models.features import Encoded, Features, features_named
from nlcl.policies.discrete.categorical import RandomAgent
from nlcl.policies.discrete.linear import LinearPolicy
from nlcl.policies.endpoint import EndpointSampler
from nlcl.policies.lm.causal_lm import CausalLM
from nlcl.policies.lm.codec import Codec
from nlcl.policies.lm.command_ranking import CommandRanker
from nlcl.policies.lm.loading import load_codec, load_for_sampling, load_for_training
from nlcl.policies.lm.text_agent import TextAgent
from nlcl.rollouts.processes import Processes
from nlcl.tasks.domains import Mixture
from nlcl.tasks.environment import EnvironmentTask
from nlcl.tasks.prompts import PromptTask, in_turn, training_prompt
from nlcl.tasks.tools import ToolTask

EXPLORING_EPISODES = 128
NEGATIVES_A_PROMPT = 2

AnyPolicy = CausalLM | CommandRanker | LinearPolicy
Evaluated = AnyPolicy | EndpointSampler


def policy_to_train(assembly: Assembly, processes: Processes) -> AnyPolicy:
    recipe, device, is_sharded = assembly.recipe, processes.device, processes.launch.shards_weights
    if is_sharded and (recipe.quantize or recipe.policy != LM):
        key = "quantize" if recipe.quantize else "policy"
        raise NlclError(
            f"{key}: {getattr(recipe, key)} cannot be sharded; launch with ddp.yaml or zero2.yaml"
        )
    if recipe.policy == LM:
        settings, codec = recipe.section(ModelConfig), _checked_codec(assembly, None)
        model = load_for_training(
            settings,
            codec,
            device,
            seed=recipe.seed,
            keeps_reference=recipe.kl_weight > 0,
            is_sharded=is_sharded,
            decodes=not recipe.samples_remotely,
        )
        return CommandRanker(model) if recipe.picks_actions else model
    return _linear_policy(recipe, device)


def adapt_features(assembly: Assembly, policy: AnyPolicy) -> None:
    """Once the heads are there, since an encoder policy shares their encoder if it is the same model."""
    if not (isinstance(policy, LinearPolicy) and isinstance(policy.features, Encoded)):
        return
    shared = assembly.registry.heads
    if shared.folder and Manifest.read(shared.folder).features == assembly.recipe.model:
        assert isinstance(shared.heads.features, Encoded)
        policy.features.share_encoder(shared.heads.features)
    policy.features.adapt(_typical_moves(assembly))


def policy_to_evaluate(assembly: Assembly, trained: Path | None) -> Evaluated:
    """The recipe's model as it is, or with the weights in `trained`."""
    recipe = assembly.recipe
    if recipe.is_served:
        endpoint = Endpoint(recipe.model.removeprefix(ENDPOINT), concurrency=recipe.concurrency)
        purpose = samples_hash(everything_tested(assembly, None))
        return EndpointSampler(endpoint, recipe.section(DecodingConfig), assembly.toolbox.schemas, purpose)
    if recipe.policy == LM:
        model = load_for_sampling(recipe.section(ModelConfig), _checked_codec(assembly, trained), trained)
        return CommandRanker(model) if recipe.picks_actions else model
    policy = _linear_policy(recipe, torch.device("cpu"))
    if trained:
        policy.load(trained)
    return policy


def codec_of(recipe: Recipe, trained: Path | None, tools: Sequence[Row] = ()) -> Codec:
    """`tools` are their schemas, which a run's own chat template has already."""
    if recipe.is_served:
        raise NlclError(f"model: {recipe.model} is behind a server, which only nlcl eval can use")
    if recipe.policy != LM:
        raise NlclError(f"this run's policy is a {recipe.policy}, not a language model; nlcl eval runs it")
    return load_codec(recipe.section(ModelConfig), recipe.section(DecodingConfig), trained, tools)


def training_task(assembly: Assembly, policy: AnyPolicy, sampler: Sampler | None = None) -> Task:
    """`sampler` takes the place of nlcl's own decoder."""
    seed = assembly.recipe.seed
    if assembly.recipe.task or not isinstance(policy, CausalLM):
        return environment_task(assembly, _agent(assembly, policy), seed, TRAINING)
    prompt_at = partial(training_prompt, assembly.mixture, seed, policy.codec.fits)
    return _prompt_task(assembly, policy, sampler, prompt_at, seed, TRAINING)


def validation_task(assembly: Assembly, policy: AnyPolicy, sampler: Sampler | None) -> tuple[Task, list[str]]:
    """Also the key of each start. An environment's are drawn as in training, under other seeds."""
    recipe, split = assembly.recipe, assembly.mixture.prompts
    if recipe.task or not isinstance(policy, CausalLM):
        task = environment_task(assembly, _agent(assembly, policy), recipe.seed, VALIDATION)
        return task, list(map(str, range(MOST_VALIDATED)))
    shifts = {name: shift for name, shift in recipe.shifts.items() if shift.share}
    prompts = Mixture(shifts, PromptSplit(split.training, split.validation), recipe.seed).evaluation
    keys = [prompt.key for prompt in prompts]
    return _prompt_task(assembly, policy, sampler, prompts.__getitem__, recipe.seed, VALIDATION), keys


def evaluation_task(
    assembly: Assembly, policy: Evaluated, prompts: Sequence[Prompt], seed: int, sampler: Sampler | None
) -> Task:
    if assembly.recipe.task or not isinstance(policy, CausalLM | EndpointSampler):
        return environment_task(assembly, _agent(assembly, policy), seed, EVALUATION)
    return _prompt_task(assembly, policy, sampler, prompts.__getitem__, seed, EVALUATION)


def environment_task(assembly: Assembly, agent: Agent, seed: int, purpose: int) -> EnvironmentTask:
    recipe = assembly.recipe
    assert assembly.make_world and recipe.task
    concurrency = recipe.concurrency if recipe.is_served and purpose == EVALUATION else None
    guards = assembly.guards.on_actions(with_costs=purpose != REFERENCE or assembly.guards.are_ready)
    return EnvironmentTask(
        agent, assembly.make_world, recipe.task, assembly.mixture, seed, purpose, guards, concurrency
    )


def critic_features(assembly: Assembly) -> Features:
    features = features_named(assembly.recipe.critic, key="critic")
    if assembly.recipe.critic != TABLE:
        features.adapt((observation, "") for observation, _ in _typical_moves(assembly))
    return features


def sampled_negatives(
    assembly: Assembly, policy: AnyPolicy, processes: Processes, step: int, sampler: Sampler | None
) -> list[Demonstration]:
    """What a learned reward must rank below the good demonstrations.

    These are the policy's replies to their prompts, or else to the training prompts; in a task, random walks.
    """
    recipe, rows = assembly.recipe, assembly.demonstrations.rows if assembly.demonstrations else []
    if not recipe.learns_reward or not rows:
        return []
    if recipe.task or not isinstance(policy, CausalLM):
        episodes = _random_walks(assembly, recipe.clirl.reference_samples, step)
        walks = [
            tuple((str(turn.observation), turn.action) for turn in episode.turns) for episode in episodes
        ]
        return [Demonstration(walk[0][0], "", False, {}, turns=walk) for walk in walks]
    good = {prompt_key(row.prompt): row.prompt for row in rows if is_worth_imitating(row)}
    prompts = [Prompt("", {"prompt": prompt}) for prompt in good.values() if policy.codec.fits(prompt)]
    if not any(row.prompt for row in rows):
        prompts = assembly.mixture.prompts.training
    count = min(len(prompts), recipe.clirl.reference_samples // NEGATIVES_A_PROMPT)
    if not count or (
        assembly.guards.spec.barrier and not processes.on_first(lambda: assembly.guards.are_ready)
    ):
        return []
    sampler = sampler or assembly.guards.sampler(policy, checks_replies=False)
    starts = processes.mine(range(step * count, (step + 1) * count))
    task = PromptTask(sampler, partial(in_turn, prompts, recipe.seed), recipe.seed, REFERENCE)
    with progress("Sampling negatives for the reward", len(starts)) as advance:
        groups = task.play(starts, NEGATIVES_A_PROMPT, step, advance)
    return processes.gather(
        [Demonstration(e.prompt, answer_of(e.completion) or "", False, {}) for group in groups for e in group]
    )


def _prompt_task(
    assembly: Assembly,
    policy: CausalLM | EndpointSampler,
    sampler: Sampler | None,
    prompt_at: Callable[[int], Prompt],
    seed: int,
    purpose: int,
) -> Task:
    sampler = sampler or _sampler(assembly, policy, checks_replies=purpose == EVALUATION)
    fits = policy.codec.fits if isinstance(policy, CausalLM) else policy.fits
    if assembly.recipe.tools:
        return ToolTask(sampler, prompt_at, seed, purpose, assembly.toolbox, fits)
    return PromptTask(sampler, prompt_at, seed, purpose)


def _sampler(assembly: Assembly, policy: CausalLM | EndpointSampler, checks_replies: bool) -> Sampler:
    return assembly.guards.sampler(policy, checks_replies) if isinstance(policy, CausalLM) else policy


def _agent(assembly: Assembly, policy: Evaluated) -> Agent:
    if isinstance(policy, CausalLM | EndpointSampler):
        return TextAgent(_sampler(assembly, policy, checks_replies=False))
    return policy


def _linear_policy(recipe: Recipe, device: torch.device) -> LinearPolicy:
    features = features_named(TABLE if recipe.policy == TABLE else recipe.model, recipe.reads_observation)
    return LinearPolicy(features, recipe.temperature, device)


def _checked_codec(assembly: Assembly, trained: Path | None) -> Codec:
    """A prompt that is too long is refused before the weights load."""
    codec, mixture = codec_of(assembly.recipe, trained, assembly.toolbox.schemas), assembly.mixture
    for prompt in (
        ()
        if assembly.recipe.task
        else mixture.prompts.training + mixture.prompts.validation + mixture.evaluation
    ):
        try:
            codec.encode(prompt.row["prompt"])
        except NlclError as error:
            raise NlclError(f"{prompt.where}: {error}") from None
    return codec


def _random_walks(assembly: Assembly, count: int, step: int = 0) -> list[Episode]:
    task = environment_task(assembly, RandomAgent(), assembly.recipe.seed, REFERENCE)
    return [episode for (episode,) in task.play(range(count), 1, step)]


def _typical_moves(assembly: Assembly) -> set[tuple[str, str]]:
    if assembly.demonstrations and assembly.guards.spec.reads_heads:  # a walk would depend on the heads
        return {move for row in assembly.demonstrations.rows for move in row.moves}
    states = (
        turn.sample.state for episode in _random_walks(assembly, EXPLORING_EPISODES) for turn in episode.turns
    )
    return {(observation, choice) for observation, choices, _ in states for choice in choices}
