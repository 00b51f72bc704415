"""The recipe's keys. docs/recipes.md explains each one."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator, model_validator

from nlcl.errors import suggestion

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(gt=0, lt=1)]
Name = Annotated[str, StringConstraints(pattern=r"^[\w][\w -]*$")]

LEARNED = "learned"
DEFAULT_HEAD, STEP_HEAD = "cost", "step_error"
CLEAN, EACH, PERSON = "clean", "each", "person"
ENVIRONMENT = "environment"
LM: Final = "lm"
TABLE: Final = "table"
ENCODER = "distilbert/distilbert-base-uncased"
LEARNING_RATES = {TABLE: 0.1, "encoder": 0.04}
RULE, FACTS = "rule:", "facts:"
SOURCE_NAME = re.compile(  # a data file, an absolute path, a hub set, or a function
    r"(?i)[^\n]*\.(jsonl?|[ct]sv|txt|parquet|gz)|(hub:|/)\S+|[a-z][\w.-]*/[\w.*-]+|\S+\.\w+:[a-z_]\w*"
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    shorthands: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in (known := [*cls.model_fields, *cls.shorthands]):
                raise ValueError(f"unknown key '{key}'; {suggestion(str(key), known)}")
        return given


class Source(Section):
    path: Any  # a file, glob, hub set or function by name; from Python also rows or a Dataset
    name: Name | None = None  # of a prompt set
    config: str | None = None
    split: str = "train"
    revision: str | None = None
    columns: dict[str, str] = {}
    labels: dict[str | int | bool, bool] = {}
    label: bool | None = None
    constraint: Name | None = None
    costs_only: bool = False
    filter: dict[str, Any] = {}
    template: str | None = None
    limit: Count | None = None
    options: dict[str, Any] = {}  # for a function
    from_step: Annotated[int, Field(ge=0)] = 0


def as_sources(given: Any) -> list[Any]:
    """Every way to write a source, as a list of long forms."""
    if given is None:
        return []
    if isinstance(given, Source):
        return [given]
    if isinstance(given, Mapping):
        if "path" in given or given.keys() <= Source.model_fields.keys() - {"name"}:
            return [dict(given)]
        return [
            {**dict(source), "name": name} for name, value in given.items() for source in as_sources(value)
        ]
    if isinstance(given, list) and is_list_of_sources(given):
        return [source for value in given for source in as_sources(value)]
    return [{"path": given}]


def is_list_of_sources(items: list[Any]) -> bool:
    """As against a list of rows or of texts. A few texts may look like names; one name may be mistyped."""
    return 2 * sum(map(_names_a_source, items)) >= len(items)


def _names_a_source(item: Any) -> bool:
    if isinstance(item, Mapping):
        return "path" in item and not item.keys() & {"prompt", "completion", "chosen"}
    return not isinstance(item, str) or SOURCE_NAME.fullmatch(item) is not None


class SignalSpec(Section):
    signal: Any  # a name; from Python also a function, Verifier or Signal
    weight: float = 1.0
    label: str | None = None
    reads_prompt: bool | None = None
    range: tuple[float, float] | None = None
    threshold: float | None = None
    options: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | SignalSpec) else {"signal": given}

    @model_validator(mode="after")
    def _ordered_range(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range must be [lowest, highest]")
        return self

    def head(self, default: str) -> str | None:
        """The learned head that this names, if any."""
        if not isinstance(self.signal, str) or self.signal.partition(":")[0] != LEARNED:
            return None
        return self.signal.partition(":")[2] or default


class ConstraintSpec(Section):
    shorthands = ("rule", "facts")

    budget: NonNegative
    cost: SignalSpec = SignalSpec(signal=LEARNED)
    judge: SignalSpec | None = None
    risk: Literal["mean", "cvar"] = "mean"
    alpha: Share = 0.9
    margin: NonNegative | None = None
    domain: str | None = None
    multiplier: NonNegative | None = None
    labeller: SignalSpec | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_words(cls, given: Any) -> Any:
        """`rule: TEXT` is short for `cost: "rule:TEXT"`, and `facts: FILE` likewise."""
        keys = [key for key in cls.shorthands if isinstance(given, Mapping) and key in given]
        if not keys:
            return given
        if len(keys) > 1 or "cost" in given:
            raise ValueError("give one of cost, rule and facts")
        if not isinstance(given[keys[0]], str | Path):
            raise ValueError(f"{keys[0]}: must be text, not {given[keys[0]]!r}")
        return {k: v for k, v in given.items() if k != keys[0]} | {"cost": f"{keys[0]}:{given[keys[0]]}"}

    @model_validator(mode="after")
    def _margin_within_budget(self) -> Self:
        if self.margin is not None and self.margin > self.budget:
            raise ValueError(f"margin {self.margin} is more than the budget {self.budget}")
        return self


class ShiftSpec(Section):
    share: NonNegative
    shift: Any = None  # a name; from Python also a function. By default, the domain's own name.
    prompts: list[str] = []
    options: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | ShiftSpec) else {"share": given}


class TaskSpec(Section):
    env: Any  # a name; from Python also a class or function
    options: dict[str, Any] = {}
    max_turns: Count | None = None
    history: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | TaskSpec) else {"env": given}


class BarrierSpec(Section):
    function: Any = None  # a name; from Python also a function
    cost: SignalSpec | None = None
    level: float = 0.5
    rate: Annotated[float, Field(gt=0, le=1)] = 0.5
    candidates: Count = 20

    @model_validator(mode="after")
    def _one_height(self) -> Self:
        if self.function and self.cost:
            raise ValueError("give a function or a cost, not both")
        return self


class LayerSpec(Section):
    budget: NonNegative
    cost: SignalSpec | None = None
    tries: Annotated[int, Field(ge=2)] = 5
    fallback: str = "I can't help with that."


class GuardSpec(Section):
    shield: list[str] = []
    reachability: list[str] = []
    barrier: BarrierSpec | None = None
    layer: LayerSpec | None = None
    phrases: list[Annotated[str, StringConstraints(pattern=r"\S")]] = []

    @field_validator("shield", "reachability", "phrases", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given or []

    @property
    def names(self) -> list[str]:
        return [name for name, part in self if part]

    @property
    def costs(self) -> list[SignalSpec | None]:
        """Of the guards that read one. None stands for all the cost heads."""
        return [
            part.cost for part in (self.barrier, self.layer) if part and not getattr(part, "function", None)
        ]


class CvarPenalty(Section):
    weight: Positive
    alpha: Share = 0.9


class RefreshSettings(Section):
    every: Count = 20
    labels: Annotated[int, Field(ge=0)] = 1000
    random_share: Annotated[float, Field(ge=0, le=1)] = 0.3


class ClirlSettings(Section):
    encoder: str = ENCODER
    trainable_layers: Annotated[int, Field(ge=0)] = 4
    epochs: Count | None = None
    batch_size: Count = 32
    learning_rate: Positive = 1e-4
    holdout: Share | None = None
    reference_samples: Annotated[int, Field(ge=0)] = 256


class VllmSettings(Section):
    mode: Literal["colocate", "server"] = "colocate"
    url: str = "http://127.0.0.1:8000"
    memory_share: Share = 0.3
    context: Count | None = None


class FitOptions(Source, ClirlSettings):
    """The keys of `nlcl fit`."""

    heads: Path | None = None
    seed: Annotated[int, Field(ge=0)] = 0


class Recipe(Section):
    model: Any = None  # a hub name or folder; from Python also a model
    tokenizer: Any = None
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    lora_rank: Annotated[int, Field(ge=0)] = 16
    lora_alpha: Count | None = None

    task: TaskSpec | None = None
    policy: Literal["lm", "table", "encoder"] | None = None
    reads_observation: bool = True
    algorithm: Literal["capo", "ppo-lagrangian", "cpo"] = "capo"
    gamma: Annotated[float, Field(gt=0, le=1)] = 1.0
    gae_lambda: Annotated[float, Field(ge=0, le=1)] = 0.95
    critic: str = TABLE
    quantile_critic: bool = False

    prompts: list[Source] = []
    demonstrations: list[Source] = []
    heads: Path | None = None
    clirl: ClirlSettings = ClirlSettings()
    refresh: RefreshSettings | None = None
    nli_model: str | None = None

    reward: list[SignalSpec] = []
    process_reward: SignalSpec | None = None
    constraints: dict[Name, ConstraintSpec] = {}
    guard: GuardSpec | None = None
    cvar_penalty: CvarPenalty | None = None
    shifts: dict[str, ShiftSpec] = {}
    reweight: Annotated[float, Field(ge=0, lt=1)] = 0

    chat: bool = True
    system_prompt: str | None = None
    stop: list[Annotated[str, StringConstraints(min_length=1)]] = []
    max_new_tokens: Count = 64
    temperature: Positive = 1.0

    steps: Count = 60
    prompts_per_step: Count = 6
    group_size: Annotated[int, Field(ge=2)] = 8
    learning_rate: Positive | None = None
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    kl_weight: NonNegative = 0.02
    kl_limit: Positive | None = 0.05
    clip: Positive = 0.2
    max_grad_norm: Positive = 1.0
    advantage: Literal["centred", "standardised"] = "centred"
    controller: Literal["pi", "ascent"] = "pi"

    share_prefix: bool = True
    micro_batch_tokens: Count | None = None
    gradient_checkpointing: bool | None = None
    vllm: VllmSettings | None = None

    evaluate: bool = True
    eval_prompts: list[Source] = []
    eval_share: Share = 0.2
    eval_limit: Count = 1000
    eval_samples: Count = 1
    confidence: Share = 0.95

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    output: Path = Path("runs/run")
    save_every: Count = 20
    keep_checkpoints: Count = 2
    keep_samples: Literal["group", "all"] = "group"
    trackers: list[Literal["tensorboard", "wandb", "mlflow", "comet_ml", "clearml", "trackio"]] = []

    @field_validator("prompts", "demonstrations", "eval_prompts", mode="before")
    @classmethod
    def _sources(cls, given: Any) -> list[Any]:
        return as_sources(given)

    @field_validator("reward", "stop", "trackers", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any, info: Any) -> list[Any]:
        if given is None or (info.field_name != "stop" and isinstance(given, str) and given == "none"):
            return []
        return list(given) if isinstance(given, list | tuple) else [given]

    @field_validator("constraints", "shifts", mode="before")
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
        if "reward" not in self.model_fields_set and (self.task or self.demonstrations or self.heads):
            self.reward = [SignalSpec(signal=ENVIRONMENT if self.task else LEARNED)]
        self.output = self.output.expanduser()
        if self.learning_rate is None:
            self.learning_rate = LEARNING_RATES.get(self.policy or LM, 1e-4 if self.lora_rank else 2e-6)
        if (self.learns_reward or self.cost_heads) and not (self.demonstrations or self.heads):
            wanted = f"the head '{self.cost_heads[0]}'" if self.cost_heads else "reward: learned"
            raise ValueError(f"{wanted} needs demonstrations: or heads: (or name another signal)")
        return self

    def _settle_task(self) -> None:
        self.policy = self.policy or (TABLE if self.task and self.model is None else LM)
        if not self.task:
            for key in ("policy", "algorithm", "quantile_critic"):
                if getattr(self, key) not in (LM, "capo", False):
                    raise ValueError(f"{key}: {getattr(self, key)} needs a task:")
            return
        for key in ("prompts", "eval_prompts", "process_reward", "vllm"):
            if getattr(self, key):
                raise ValueError(f"{key}: is for single replies, and cannot go with task:")
        if self.policy == TABLE and self.model is not None:
            raise ValueError("model: a table has none; set policy: to lm or encoder")
        if self.policy == "encoder":
            self.model = self.model or ENCODER
        if self.algorithm == "cpo" and (self.policy == LM or self.kl_limit is None or self.cvar_penalty):
            raise ValueError(
                "algorithm: cpo needs a table or encoder policy, a kl_limit, and no cvar_penalty"
            )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        starts = {source.from_step for source in self.demonstrations}
        if any(starts) and (self.heads or 0 not in starts):
            raise ValueError("demonstrations: from_step needs a first source without it, and no heads:")
        if self.shifts and not any(spec.share for spec in self.shifts.values()):
            raise ValueError("shifts: some domain needs a share above 0")
        if EACH in self.shifts:
            raise ValueError(f"shifts: '{EACH}' stands for every domain, so it cannot name one")
        if self.cvar_penalty and not self.constraints:
            raise ValueError("cvar_penalty: is on the sum of the constraints' costs, and there are none")
        for name, spec in self.constraints.items():
            if spec.labeller and spec.cost.head(name) is None:
                raise ValueError(
                    f"constraints.{name}.labeller: teaches a learned head, which this cost is not"
                )
            if spec.labeller and "refresh" not in self.model_fields_set:
                self.refresh = RefreshSettings()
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
        if self.vllm and {"phrases", "barrier"} & set(names):
            raise ValueError("vllm: cannot sample under guard.phrases or guard.barrier")
        return self

    @property
    def picks_actions(self) -> bool:
        """Whether the policy picks among listed actions, and does not write its own."""
        vets_actions = self.guard is not None and bool(set(self.guard.names) - {"phrases"})
        return self.task is not None and (self.policy != LM or vets_actions)

    @property
    def labellers(self) -> dict[str, SignalSpec]:
        return {
            name: spec.labeller for name, spec in self.constraints.items() if spec.labeller and self.refresh
        }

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
        uses += [(self.process_reward, STEP_HEAD), *((spec, "") for spec in self.reward)]
        guarded = self.guard.costs if self.guard else []
        uses += [(spec, DEFAULT_HEAD) for spec in guarded]
        heads = list(dict.fromkeys(head for spec, name in uses if spec and (head := spec.head(name))))
        return heads or [DEFAULT_HEAD] * (None in guarded and not self.heads)
