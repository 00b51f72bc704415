"""From what a recipe writes to a signal. To add a kind of signal, add a line to `KINDS`."""

import copy
import math
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from nlcl.clirl.manifest import Manifest, heads_folder
from nlcl.config.sections import MeasureConfig, SignalConfig
from nlcl.core.names import ENDPOINT, ENVIRONMENT, FACTS, HEADS, HUB, IN_MEMORY, LEARNED, LLM, RULE
from nlcl.core.plugins import announce, installed_plugins, load_plugin, source_hash, user_code
from nlcl.core.signal import Signal
from nlcl.core.storage import fingerprint, weights_hash
from nlcl.errors import NlclError, suggestion
from nlcl.models.identity import model_hash
from nlcl.signals.builtin import FromEnvironment, Length, Refusal
from nlcl.signals.facts import FACTS_MODEL, FactsSignal
from nlcl.signals.functions import FunctionSignal, TrainerState, VerifierSignal
from nlcl.signals.learned import HeadSignal, SharedHeads, StepHeadSignal
from nlcl.signals.llm import LlmSignal
from nlcl.signals.rules import RULE_MODEL, RuleSignal
from nlcl.verifiers import VERIFIERS
from nlcl.verifiers.base import Verifier

if TYPE_CHECKING:
    from nlcl.signals.entailment import Entailment


class Use(NamedTuple):
    """A signal as a recipe uses it."""

    config: SignalConfig
    key: str = "signal"  # where the recipe has it, for messages
    role: Literal["reward", "process", "cost"] = "reward"
    head: str = ""  # the one that a bare `learned` stands for
    correction: Path | None = None  # where demonstrations leave what they taught a rule

    @property
    def argument(self) -> str:
        return str(self.config.signal).partition(":")[2]

    @property
    def as_cost(self) -> bool:
        return self.role == "cost"


@dataclass
class SignalRegistry:
    """Builds signals without loading any weights, so that a mistake in one shows early."""

    heads: SharedHeads = field(default_factory=SharedHeads)
    most_tokens: int = 0  # of an episode
    max_turns: int | None = None  # None outside an environment
    nli_model: str | None = None
    state: TrainerState = field(default_factory=TrainerState)
    _nli_models: "dict[str, Entailment]" = field(default_factory=dict)

    def find(self, use: Use) -> Signal:
        config, kind = use.config, _kind_of(use)
        signal = kind.build(self, use)
        given = [key for key in ("label", "reads_prompt") if getattr(config, key) is not None]
        for key in (*given, *(f"options.{option}" for option in config.options)):
            if not any(fnmatch(key, pattern) for pattern in kind.keys):
                raise NlclError(f"{use.key}.{key}: means nothing to {signal.name}")
        signal.low, signal.high = config.range or (signal.low, signal.high)
        if isinstance(signal, Length) and self.most_tokens:
            signal.high = min(signal.high, self.most_tokens)
        signal.threshold = signal.threshold if config.threshold is None else config.threshold
        _settle_thinking(signal, use)
        return signal

    def hashes(self, use: Use) -> list[str]:
        """Of the code and the models behind a signal. Nothing is imported or loaded."""
        return _kind_of(use).hashes(self, use)

    def entailment(self, default: str) -> "Entailment":
        from nlcl.signals.entailment import Entailment

        name = self.nli_model or default
        if name not in self._nli_models:
            self._nli_models[name] = Entailment(name)
        return self._nli_models[name]


class Kind(NamedTuple):
    build: Callable[[SignalRegistry, Use], Signal]
    keys: Sequence[str] = ()  # those of the long form that it reads, beside range and threshold
    hashes: Callable[[SignalRegistry, Use], list[str]] = lambda registry, use: []


def _settle_thinking(signal: Signal, use: Use) -> None:
    """Whether the signal reads the thinking, and if not, what an unfinished thought scores."""
    config = use.config
    # Steps must line up with the tokens, verifiers find the answer themselves, and the rest read no text.
    if (
        use.role == "process"
        or str(config.signal) in VERIFIERS
        or isinstance(signal, Length | FromEnvironment)
    ):
        if config.reads_thinking is not None:
            raise NlclError(f"{use.key}.reads_thinking: means nothing to {signal.name} here")
        return
    if config.reads_thinking is not None:
        signal.reads_thinking = config.reads_thinking
    elif _kind_of(use) is not PLUGIN:  # a user's function gets the whole completion, as in TRL
        signal.reads_thinking = use.as_cost
    if use.as_cost:
        signal.name += "" if signal.reads_thinking else " (answer only)"
    elif not isinstance(config, MeasureConfig) or config.at_least is not None:
        worst = signal.high if config.weight < 0 else signal.low
        signal.unfinished_score = worst if math.isfinite(worst) else None


def _own_head(registry: SignalRegistry, use: Use) -> Signal:
    kind = StepHeadSignal if use.role == "process" else HeadSignal
    return kind(registry.heads, use.config.head(use.head) or None, registry.max_turns)


def _other_head(registry: SignalRegistry, use: Use) -> Signal:
    """A head of another fit than the run's own, as a judge or a labeller needs."""
    given = Path(use.argument)
    manifest = Manifest.read(heads_folder(given))
    only = manifest.costs[0] if len(manifest.costs) == 1 else use.head
    head = use.config.label or (None if use.role == "reward" else only)
    # Fitted on `costs_only` rows alone, a reward head gives every reply the same score.
    if head is None and (not manifest.has_reward or (manifest.quality.get("reward") or {}).get("rows") == 0):
        raise NlclError(
            f"{use.key}: {given} has no reward head; set label to one of {', '.join(manifest.costs)}"
        )
    if head is not None and head not in manifest.costs:
        raise NlclError(
            f"{use.key}: {given} has no head '{head}'; set label, and {suggestion(head, manifest.costs)}"
        )
    manifest.require_better_than_chance([head] if head else [])
    name = f"heads:{given.name}" + f" ({head})" * bool(head)
    return HeadSignal(SharedHeads(heads_folder(given)), head, registry.max_turns, name)


def _head_hashes(folder: Path | None) -> list[str]:
    if folder is None:
        return []
    # A head that is added or refreshed keeps the old encoder or the old rows, and with them the old mistakes.
    encoder = [weights_hash(folder / "encoder")] if (folder / "encoder").exists() else []
    return [weights_hash(folder), *encoder, *Manifest.read(folder).data]


def _rule(registry: SignalRegistry, use: Use) -> Signal:
    violation = use.config.options.get("violation")
    return RuleSignal(use.argument, registry.entailment(RULE_MODEL), use.as_cost, violation, use.correction)


def _file_hashes(path: Path | None) -> list[str]:
    return [fingerprint(path.read_bytes())] if path and path.is_file() else []


def _environment(registry: SignalRegistry, use: Use) -> Signal:
    if registry.max_turns is None:
        raise NlclError(f"{use.key}: '{ENVIRONMENT}' needs a task:")
    return FromEnvironment(use.as_cost)


def _hub_model(registry: SignalRegistry, use: Use) -> Signal:
    from nlcl.signals.hub import HubSignal

    return HubSignal(use.config, use.key, use.as_cost)


def _llm_hashes(registry: SignalRegistry, use: Use) -> list[str]:
    """A server's weights are out of reach, so its model's name stands for them."""
    return [fingerprint(use.argument) if use.argument.startswith(ENDPOINT) else model_hash(use.argument)]


def _plugin(registry: SignalRegistry, use: Use) -> Signal:
    """A verifier, a function, or a class of either."""
    given, options = use.config.signal, use.config.options
    name = Path(given).name if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
    if options.get("allow_unisolated"):
        announce("in its prompts' tests, without a sandbox")
    if isinstance(given, str):
        given = pkgutil.resolve_name(VERIFIERS[given]) if given in VERIFIERS else load_plugin(given)
    if isinstance(given, type):
        with user_code(f"{use.key}: {name}"):
            given = given(**options)
    elif options and isinstance(given, Signal | Verifier):
        raise NlclError(f"{use.key}.options.{min(options)}: means nothing to a signal that is already built")
    if isinstance(given, Signal):
        return copy.copy(given)
    if isinstance(given, Verifier):
        return VerifierSignal(given, use.as_cost)
    if not callable(given):
        raise NlclError(f"{use.key}: {given!r} is not a signal's name or a function")
    return FunctionSignal(given, name, options, registry.state, use.as_cost)


PLUGIN = Kind(_plugin, ["options.*"], lambda _, use: [source_hash(use.config.signal)])
KINDS: dict[str, Kind] = {  # a name that ends in a colon takes an argument
    **dict.fromkeys((LEARNED, f"{LEARNED}:"), Kind(_own_head, (), lambda r, _: _head_hashes(r.heads.folder))),
    HEADS: Kind(_other_head, ["label"], lambda _, use: _head_hashes(heads_folder(Path(use.argument)))),
    HUB: Kind(_hub_model, ["label", "reads_prompt"], lambda _, use: [model_hash(use.argument)]),
    LLM: Kind(
        lambda _, use: LlmSignal(use.argument, use.config.options, use.key, use.as_cost),
        ["options.rubric", "options.concurrency", "options.retries", "options.request"],
        _llm_hashes,
    ),
    RULE: Kind(
        _rule,
        ["options.violation"],
        lambda r, use: [model_hash(r.nli_model or RULE_MODEL), *_file_hashes(use.correction)],
    ),
    FACTS: Kind(
        lambda r, use: FactsSignal(use.argument, r.entailment(FACTS_MODEL), use.as_cost),
        hashes=lambda r, use: [model_hash(r.nli_model or FACTS_MODEL), *_file_hashes(Path(use.argument))],
    ),
    ENVIRONMENT: Kind(_environment),
    "length": Kind(lambda registry, _: Length(registry.most_tokens)),
    "refusal": Kind(lambda *_: Refusal()),
    **dict.fromkeys(VERIFIERS, Kind(_plugin, ["options.*"])),
}


def _kind_of(use: Use) -> Kind:
    given = use.config.signal
    if not isinstance(given, str):
        return PLUGIN
    if kind := KINDS.get("".join(given.partition(":")[:2])):
        return kind
    if ":" in given or given in installed_plugins() or given.startswith(IN_MEMORY):
        return PLUGIN
    names = [*KINDS, *installed_plugins(), "FILE.py:FUNCTION"]
    raise NlclError(f"{use.key}: unknown signal '{given}'; {suggestion(given, names)}")
