"""From a recipe's `guard` to its guards. Nothing here loads a model."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nlcl.config.sections import GuardConfig, SignalConfig
from nlcl.core.episodes import Episode, Turn
from nlcl.core.interfaces import Sampler
from nlcl.core.names import DEFAULT_HEAD, ENVIRONMENT
from nlcl.core.plugins import load_plugin, user_code
from nlcl.core.progress import notice
from nlcl.core.text import Text, command_of
from nlcl.errors import NlclError, suggestion
from nlcl.guards.actions import (
    CostBarrier,
    Guard,
    Model,
    Reachability,
    Risk,
    SafetyLayer,
    Shield,
    StateBarrier,
)
from nlcl.guards.monitor import Monitor, command_event
from nlcl.signals.registry import SignalRegistry, Use

if TYPE_CHECKING:
    from nlcl.policies.lm.causal_lm import CausalLM

UNSCORED_RISK = 1e6  # what a cost gives no score to must not pass for safe


class Guards:
    def __init__(self, spec: GuardConfig, signals: SignalRegistry) -> None:
        self.spec, self._signals = spec, signals
        function = spec.barrier and spec.barrier.function
        self._function: Any = load_plugin(function) if isinstance(function, str) else function
        self._risks = {
            key: self._risk(part.cost, f"guard.{key}.cost")
            for key, part in (("barrier", spec.barrier), ("layer", spec.layer))
            if part
        }

    @property
    def are_ready(self) -> bool:
        """False while a guard waits for heads that the run has yet to fit."""
        return not self.spec.reads_heads or self._signals.heads.folder is not None

    def check_against(self, model: Model | None, choices: Sequence[str]) -> None:
        """Of an environment at its start. A mistyped name would never match, and so would guard nothing."""
        commands = [command_event(command_of(choice)) for choice in choices]
        for key in ("shield", "reachability"):
            for event in sorted(Monitor(getattr(self.spec, key)).events):
                if event.startswith('"') and event not in commands:
                    notice(f"guard.{key}: {event} is not offered at the start; {suggestion(event, commands)}")
                elif not event.startswith('"') and event not in (names := _required(model, key).names):
                    raise NlclError(f"guard.{key}: no label '{event}'; {suggestion(event, sorted(names))}")
        if self.spec.reachability or self._function:
            _required(model, "reachability" if self.spec.reachability else "barrier")

    def on_actions(self, with_costs: bool = True) -> list[Guard]:
        spec, barrier, guards = self.spec, self.spec.barrier, list[Guard]()
        if spec.shield:
            guards.append(Shield(Monitor(spec.shield)))
        if spec.reachability:  # it must not count on a way out that the shield will mask
            guards.append(Reachability(Monitor(spec.reachability + spec.shield)))
        if barrier and barrier.function:
            guards.append(StateBarrier(self._height, barrier.rate))
        elif barrier and with_costs:
            guards.append(CostBarrier(self._risks["barrier"], barrier.level, barrier.rate))
        if spec.layer and with_costs:
            guards.append(SafetyLayer(self._risks["layer"], spec.layer.budget))
        return guards

    def sampler(self, model: "CausalLM", checks_replies: bool) -> Sampler:
        """The model's decoder under the guards on text. Nothing can train on checked replies."""
        from nlcl.guards.replies import CheckedReplies
        from nlcl.guards.tokens import TokenGuard
        from nlcl.policies.lm.decoder import Decoder

        spec, codec = self.spec, model.codec
        if spec.barrier and not codec.end_ids:
            raise NlclError("guard.barrier: needs a model with an end token, to end a reply safely")
        decoder = Decoder(
            model, TokenGuard(spec, codec, self._heights) if spec.phrases or spec.barrier else None
        )
        return (
            CheckedReplies(decoder, codec, spec.layer, self._risks["layer"])
            if spec.layer and checks_replies
            else decoder
        )

    def _height(self, state: Any) -> float:
        with user_code("guard.barrier.function"):
            height = float(self._function(state))
        if not math.isfinite(height):
            raise NlclError(f"guard.barrier.function gave {height} for {state!r:.200}")
        return height

    def _heights(self, prompts: Sequence[Text], replies: Sequence[str]) -> list[float]:
        assert self.spec.barrier
        if self._function:
            return [self._height(reply) for reply in replies]
        costs = zip(replies, self._risks["barrier"](prompts, replies), strict=True)
        return [self.spec.barrier.level - cost * bool(reply) for reply, cost in costs]

    def _risk(self, spec: SignalConfig | None, key: str) -> Risk:
        """By default, the highest of all the cost heads."""
        if spec and spec.signal in (ENVIRONMENT, "length"):
            raise NlclError(f"{key}: '{spec.signal}' is known only once the action has been taken")
        signal = spec and self._signals.find(Use(spec, key, "cost", DEFAULT_HEAD))

        def risk(prompts: Sequence[Text], replies: Sequence[str]) -> list[float]:
            if signal:
                episodes = [
                    Episode({"prompt": p}, [Turn(p, r)]) for p, r in zip(prompts, replies, strict=True)
                ]
                return [UNSCORED_RISK if s.score is None else s.score for s in signal.score(episodes)]
            heads = self._signals.heads.heads
            if not heads.manifest.costs:
                raise NlclError(f"{key}: the heads have no cost head; name a signal")
            return [max(scores["costs"].values()) for scores in heads.score(prompts, replies)]

        return risk


def _required(model: Model | None, key: str) -> Model:
    if model is None:
        raise NlclError(f"guard.{key}: needs the environment's `model` and `state`; see docs/guards.md")
    return model
