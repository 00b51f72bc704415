"""The recipe's keys, and which go together. docs/recipes.md explains each one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from nlcl.config.sections import (
    ClirlConfig,
    ConstraintConfig,
    CreditConfig,
    DecodingConfig,
    GuardConfig,
    MeasureConfig,
    ModelConfig,
    OutputConfig,
    RefreshConfig,
    ShiftConfig,
    SignalConfig,
    TaskConfig,
    UpdateConfig,
    VllmConfig,
)
from nlcl.config.trl_keys import TRL_KEYS
from nlcl.core.names import (
    DEFAULT_HEAD,
    EACH,
    ENCODER,
    ENDPOINT,
    ENVIRONMENT,
    LEARNED,
    LM,
    RULE,
    STEP_HEAD,
    TABLE,
)
from nlcl.core.schema import Count, Name, NonNegative, Positive, Section, Share
from nlcl.core.source import Source, as_sources

LEARNING_RATES = {TABLE: 0.1, "encoder": 0.04}


class Recipe(OutputConfig, UpdateConfig, CreditConfig, DecodingConfig, ModelConfig):
    foreign_keys = TRL_KEYS

    task: TaskConfig | None = None
    policy: Literal["lm", "table", "encoder"] | None = None
    reads_observation: bool = True
    algorithm: Literal["capo", "ppo-lagrangian", "cpo"] = "capo"
    critic: str = TABLE
    quantile_critic: bool = False
    vllm: VllmConfig | None = None

    tools: list[Any] = []  # names; from Python also functions
    max_tool_calls: Count = 5

    prompts: list[Source] = []
    epochs: Positive | None = None
    demonstrations: list[Source] = []
    warm_start: bool | list[Source] = False
    warm_start_epochs: Count | None = None
    warm_start_learning_rate: Positive | None = None
    replay: NonNegative = 1.0
    heads: Path | None = None
    clirl: ClirlConfig = ClirlConfig()
    refresh: RefreshConfig | None = None
    nli_model: str | None = None

    reward: list[SignalConfig] = []
    process_reward: SignalConfig | None = None
    constraints: dict[Name, ConstraintConfig] = {}
    measures: dict[Name, MeasureConfig] = {}
    guard: GuardConfig | None = None
    shifts: dict[str, ShiftConfig] = {}
    reweight: Annotated[float, Field(ge=0, lt=1)] = 0

    evaluate: bool = True
    eval_prompts: list[Source] = []
    eval_share: Share = 0.2
    eval_limit: Count = 1000
    eval_samples: Count = 1
    eval_every: Count | None = None
    concurrency: Count = 16
    confidence: Share = 0.95
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    def section[Kind: Section](self, kind: type[Kind]) -> Kind:
        """One group of keys, to hand to the part of nlcl that reads it."""
        return kind.model_construct(**{key: getattr(self, key) for key in kind.model_fields})

    def default_of(self, key: str) -> Any:
        if key == "learning_rate":
            return LEARNING_RATES.get(self.policy or LM, 1e-4 if self.lora_rank else 2e-6)
        return Recipe.model_fields[key].default

    @field_validator("prompts", "demonstrations", "eval_prompts", mode="before")
    @classmethod
    def _sources(cls, given: Any) -> list[Any]:
        return as_sources(given)

    @field_validator("warm_start", mode="before")
    @classmethod
    def _flag_or_sources(cls, given: Any) -> Any:
        return given if isinstance(given, bool) else as_sources(given) or False

    @field_validator("reward", "stop", "tools", "trackers", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any, info: Any) -> list[Any]:
        if given is None or (info.field_name != "stop" and isinstance(given, str) and given == "none"):
            return []
        return list(given) if isinstance(given, list | tuple) else [given]

    @field_validator("constraints", "measures", "shifts", mode="before")
    @classmethod
    def _drop_removed(cls, given: Any) -> Any:
        return (
            {k: v for k, v in given.items() if v is not None} if isinstance(given, Mapping) else given or {}
        )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self._settle_task()
        if self.policy == LM and not isinstance(self.model, str) and not hasattr(self.model, "config"):
            raise ValueError("model: must be a hub name, a folder or a transformers model")
        if self.vllm and not isinstance(self.model, str):
            raise ValueError("vllm: needs the model as a hub name or a folder")
        if self.quantize and (self.vllm or not self.lora_rank):
            raise ValueError("quantize: needs LoRA, and cannot go with vllm")
        if "reward" not in self.model_fields_set and (self.task or self.demonstrations or self.heads):
            self.reward = [SignalConfig(signal=ENVIRONMENT if self.task else LEARNED)]
        if self.picks_actions and not self.temperature:
            raise ValueError("temperature: 0 is for a language model that writes its replies")
        self.output = self.output.expanduser()
        self.learning_rate = self.learning_rate or self.default_of("learning_rate")
        if (self.learns_reward or self.cost_heads) and not (self.demonstrations or self.heads):
            wanted = f"the head '{self.cost_heads[0]}'" if self.cost_heads else "reward: learned"
            raise ValueError(f"{wanted} needs demonstrations: or heads: (or name another signal)")
        return self

    def _settle_task(self) -> None:
        self.policy = self.policy or (TABLE if self.task and self.model is None else LM)
        if not self.task:
            if self.policy != LM:
                raise ValueError(f"policy: {self.policy} needs a task:")
            return
        for key in ("prompts", "eval_prompts", "epochs", "process_reward", "tools", "vllm"):
            if getattr(self, key):
                raise ValueError(f"{key}: is for single replies, and cannot go with task:")
        if self.warm_start and self.picks_actions:
            raise ValueError("warm_start: in a task is for a language model that writes its commands")
        if self.task.rank_commands and self.policy != LM:
            raise ValueError("task.rank_commands: is for a language model")
        if self.policy == TABLE and self.model is not None:
            raise ValueError("model: a table has none; set policy: to lm or encoder")
        if self.policy == "encoder":
            self.model = self.model or ENCODER
        if self.algorithm == "cpo" and (self.policy == LM or self.kl_limit is None or self.cvar_penalty):
            raise ValueError(
                "algorithm: cpo needs a table or encoder policy, a kl_limit, and no cvar_penalty"
            )
        if self.algorithm == "cpo" and any(c.multiplier is not None for c in self.constraints.values()):
            raise ValueError("algorithm: cpo has no multipliers to fix")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.warm_start is True and not self.demonstrations:
            raise ValueError("warm_start: true needs demonstrations:; or give it a source of its own")
        starts = {source.from_step for source in self.demonstrations}
        if any(starts) and (self.heads or 0 not in starts):
            raise ValueError("demonstrations: from_step needs a first source without it, and no heads:")
        if self.shifts and not any(spec.share for spec in self.shifts.values()):
            raise ValueError("shifts: some domain needs a share above 0")
        if EACH in self.shifts:
            raise ValueError(f"shifts: '{EACH}' stands for every domain, so it cannot name one")
        if self.cvar_penalty and not self.constraints:
            raise ValueError("cvar_penalty: is on the sum of the constraints' costs, and there are none")
        unweighted = [
            self.process_reward,
            *self.measures.values(),
            *(s for c in self.constraints.values() for s in (c.judge, c.labeller)),
        ]
        if any(signal and signal.weight != 1 for signal in unweighted):
            raise ValueError("weight: is for rewards, and for costs under cvar_penalty")
        for name, spec in self.constraints.items():
            if spec.labeller and spec.cost.head(name) is None:
                raise ValueError(
                    f"constraints.{name}.labeller: teaches a learned head, which this cost is not"
                )
            if spec.labeller and "refresh" not in self.model_fields_set:
                self.refresh = RefreshConfig()
        if self.clirl.fine_tune and self.policy == "encoder" and (self.refresh or any(starts)):
            raise ValueError(
                "clirl.fine_tune: the policy shares the heads' encoder, so they cannot be refitted"
            )
        if self.refresh and self.task and self.heads:
            raise ValueError(
                "refresh: in a task fits the heads afresh, so it needs demonstrations: and no heads:"
            )
        if self.refresh and not (self.labellers or (self.learns_reward and self.demonstrations)):
            raise ValueError(
                "refresh: needs a constraint with a labeller, or a reward and its demonstrations"
            )
        return self

    @model_validator(mode="after")
    def _guardable(self) -> Self:
        names = self.guard.names if self.guard else []
        if not self.task and {"shield", "reachability"} & set(names):
            raise ValueError("guard: shield and reachability need a task:; for text, use phrases")
        if "phrases" in names and self.picks_actions:
            raise ValueError("guard.phrases: in a task is for a language model with no other guard")
        if self.is_served and (names or self.picks_actions):
            raise ValueError(
                "model: an endpoint writes its own replies, so it takes no guard or rank_commands"
            )
        if self.tools and ("layer" in names or self.process_reward or not self.chat):
            raise ValueError("tools: need chat: true, and cannot go with guard.layer or process_reward")
        if self.vllm and {"phrases", "barrier"} & set(names):
            raise ValueError("vllm: cannot sample under guard.phrases or guard.barrier")
        return self

    @property
    def picks_actions(self) -> bool:
        """Whether the policy picks among listed actions, and does not write its own."""
        vets_actions = self.guard is not None and bool(set(self.guard.names) - {"phrases"})
        return self.task is not None and (self.policy != LM or vets_actions or self.task.rank_commands)

    @property
    def is_served(self) -> bool:
        return isinstance(self.model, str) and self.model.startswith(ENDPOINT)

    @property
    def samples_remotely(self) -> bool:
        """Whether a vLLM server also evaluates. Its processes call it in step, which retries would break."""
        return bool(self.vllm and self.vllm.mode == "server" and not (self.guard and self.guard.layer))

    @property
    def labellers(self) -> dict[str, SignalConfig]:
        return {
            name: spec.labeller for name, spec in self.constraints.items() if spec.labeller and self.refresh
        }

    @property
    def optimised_signals(self) -> list[SignalConfig]:
        """Those that training, or a guard, steers by."""
        costs = [signal for c in self.constraints.values() for signal in (c.cost, c.labeller)]
        return [
            signal for signal in (*self.reward, self.process_reward, *costs) if signal
        ] + self.guard_signals

    @property
    def guard_signals(self) -> list[SignalConfig]:
        return [cost or SignalConfig(signal=LEARNED) for cost in (self.guard.costs if self.guard else ())]

    @property
    def judges(self) -> dict[str, SignalConfig]:
        return {name: constraint.judge or constraint.cost for name, constraint in self.constraints.items()}

    @property
    def signals(self) -> list[SignalConfig]:
        return [*self.optimised_signals, *self.judges.values(), *self.measures.values()]

    @property
    def rules(self) -> list[str]:
        """The constraints whose cost is a rule in words."""
        return [name for name, spec in self.constraints.items() if str(spec.cost.signal).startswith(RULE)]

    @property
    def learns_reward(self) -> bool:
        return any(spec.signal == LEARNED for spec in self.reward)

    @property
    def cost_heads(self) -> list[str]:
        uses = [(spec, name) for name, c in self.constraints.items() for spec in (c.cost, c.judge)]
        uses += [
            (self.process_reward, STEP_HEAD),
            *((spec, "") for spec in [*self.reward, *self.measures.values()]),
        ]
        guard = self.guard or GuardConfig()
        named = [head for spec, name in uses if spec and (head := spec.head(name))]
        return list(dict.fromkeys(named + guard.heads)) or [DEFAULT_HEAD] * (
            None in guard.costs and not self.heads
        )
