"""From a recipe to its task, policy and algorithm."""

import torch

from nlcl.errors import NlclError
from nlcl.features import Features, features_named
from nlcl.policies.base import Policy
from nlcl.policies.chooser import Chooser
from nlcl.policies.loading import load_codec, load_for_sampling, load_for_training, require_trained_weights
from nlcl.recipe import LM, TABLE, Recipe
from nlcl.tasks.base import EVALUATION, REFERENCE, Task
from nlcl.tasks.environment import EnvironmentTask
from nlcl.tasks.prompts import PromptTask, ShiftedPromptTask
from nlcl.training.algorithms import Capo, Cpo, PpoLagrangian
from nlcl.training.credit import Credit
from nlcl.training.inputs import Inputs
from nlcl.training.run_folder import RunFolder
from nlcl.training.update import PolicyUpdate

EXPLORING_EPISODES = 128


def task_for(recipe: Recipe, inputs: Inputs, purpose: int) -> Task:
    if recipe.task:
        return EnvironmentTask(recipe.task, inputs.mixture, recipe.seed, purpose)
    if purpose == EVALUATION:
        return PromptTask(inputs.mixture.evaluation, recipe.seed, purpose)
    return ShiftedPromptTask(inputs.prompts.training, inputs.mixture, recipe.seed)


def policy_to_train(recipe: Recipe, inputs: Inputs, device: torch.device) -> Policy:
    if recipe.policy == LM:
        return load_for_training(recipe, load_codec(recipe, inputs.texts(recipe)), device)
    policy = Chooser(recipe, device)
    if recipe.policy != TABLE:
        policy.features.adapt((o, choice) for o, choices in _explored(recipe, inputs) for choice in choices)
    return policy


def policy_to_evaluate(recipe: Recipe, inputs: Inputs, run: RunFolder | None) -> Policy:
    if recipe.policy == LM:
        return load_for_sampling(recipe, load_codec(recipe, inputs.texts(recipe)), run)
    policy = Chooser(recipe, torch.device("cpu"))
    if run:
        require_trained_weights(run)
        policy.load(run.policy)
    return policy


def algorithm_for(recipe: Recipe, inputs: Inputs, credit: Credit, update: PolicyUpdate) -> Capo:
    if recipe.algorithm == "capo":
        return Capo(credit, update)
    return (Cpo if recipe.algorithm == "cpo" else PpoLagrangian)(
        credit, update, critic_features(recipe, inputs)
    )


def critic_features(recipe: Recipe, inputs: Inputs) -> Features:
    features = features_named(recipe.critic, key="critic")
    if recipe.critic != TABLE:
        features.adapt((observation, "") for observation, _ in _explored(recipe, inputs))
    return features


def _explored(recipe: Recipe, inputs: Inputs) -> set[tuple[str, tuple[str, ...]]]:
    if not recipe.task:
        raise NlclError("task: is required")
    episodes = EnvironmentTask(recipe.task, inputs.mixture, recipe.seed, REFERENCE).explore(
        EXPLORING_EPISODES
    )
    return {(str(turn.observation), turn.choices) for episode in episodes for turn in episode.turns}
