"""The sections of a recipe: sources, signals, constraints and so on, with their short forms."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, StringConstraints, field_validator, model_validator

from nlcl.core.names import DEFAULT_HEAD, ENCODER, LEARNED
from nlcl.core.schema import Count, NonNegative, Positive, Section, Share


class SignalConfig(Section):
    signal: Any  # a name; from Python also a function, Verifier or Signal
    weight: float = 1.0
    label: str | None = None
    reads_prompt: bool | None = None
    reads_thinking: bool | None = None
    range: tuple[float, float] | None = None
    threshold: float | None = None
    options: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | cls) else {"signal": given}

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


class ConstraintConfig(Section):
    shorthands = ("rule", "facts")

    budget: NonNegative
    cost: SignalConfig = SignalConfig(signal=LEARNED)
    judge: SignalConfig | None = None
    risk: Literal["mean", "cvar"] = "mean"
    alpha: Share = 0.9
    margin: NonNegative | None = None
    domain: str | None = None
    multiplier: NonNegative | None = None
    labeller: SignalConfig | None = None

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


class ShiftConfig(Section):
    share: NonNegative
    shift: Any = None  # a name; from Python also a function. By default, the domain's own name.
    prompts: list[str] = []
    options: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | ShiftConfig) else {"share": given}


class TaskConfig(Section):
    env: Any  # a name; from Python also a class or function
    options: dict[str, Any] = {}
    max_turns: Count | None = None
    rank_commands: bool = False
    history: Annotated[int, Field(ge=0)] = 0
    invalid_reward: float = -0.1  # at 0, babble would be the free way to keep every budget

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | TaskConfig) else {"env": given}


class CostGuardConfig(Section):
    cost: SignalConfig | None = None  # None: the highest of the cost heads

    @field_validator("cost")
    @classmethod
    def _bare_means_all(cls, cost: SignalConfig | None) -> SignalConfig | None:
        return None if cost and cost.signal == LEARNED else cost


class BarrierConfig(CostGuardConfig):
    function: Any = None  # a name; from Python also a function
    level: float = 0.5
    rate: Annotated[float, Field(gt=0, le=1)] = 0.5
    candidates: Count = 20

    @model_validator(mode="after")
    def _one_height(self) -> Self:
        if self.function and self.cost:
            raise ValueError("give a function or a cost, not both")
        return self


class LayerConfig(CostGuardConfig):
    budget: NonNegative
    tries: Annotated[int, Field(ge=2)] = 5
    fallback: str = "I can't help with that."


class GuardConfig(Section):
    shield: list[str] = []
    reachability: list[str] = []
    barrier: BarrierConfig | None = None
    layer: LayerConfig | None = None
    phrases: list[Annotated[str, StringConstraints(pattern=r"\S")]] = []

    @field_validator("shield", "reachability", "phrases", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given or []

    @model_validator(mode="after")
    def _fallback_is_allowed(self) -> Self:
        said = "".join(self.layer.fallback.casefold().split()) if self.layer else ""
        for phrase in (p for p in self.phrases if "".join(p.casefold().split()) in said):
            raise ValueError(f"layer.fallback holds the banned phrase '{phrase}'; reword it")
        return self

    @property
    def reads_heads(self) -> bool:
        return any(cost is None or cost.head("") is not None for cost in self.costs)

    @property
    def names(self) -> list[str]:
        return [name for name, part in self if part]

    @property
    def costs(self) -> list[SignalConfig | None]:
        """Of the guards that read one. None stands for all the cost heads."""
        return [
            part.cost for part in (self.barrier, self.layer) if part and not getattr(part, "function", None)
        ]

    @property
    def heads(self) -> list[str]:
        """Those that its guards name."""
        return list(dict.fromkeys(head for spec in self.costs if spec and (head := spec.head(DEFAULT_HEAD))))


class CvarPenaltyConfig(Section):
    weight: Positive
    alpha: Share = 0.9


class RefreshConfig(Section):
    every: Count = 20
    labels: Annotated[int, Field(ge=0)] = 1000
    random_share: Annotated[float, Field(ge=0, le=1)] = 0.3


class ClirlConfig(Section):
    encoder: str = ENCODER
    fine_tune: bool = False  # for trajectories; heads for replies always do
    trainable_layers: Annotated[int, Field(ge=0)] = 4
    epochs: Count | None = None
    batch_size: Count = 32
    learning_rate: Positive = 1e-4
    holdout: Share | None = None
    reference_samples: Annotated[int, Field(ge=0)] = 256


class VllmConfig(Section):
    mode: Literal["colocate", "server"] = "colocate"
    url: str = "http://127.0.0.1:8000"
    memory_share: Share = 0.3
    context: Count | None = None


class MeasureConfig(SignalConfig):
    domain: str | None = None
    at_least: float | None = None


# The recipe's own keys are flat. These group them by the part of nlcl that reads them.


class ModelConfig(Section):
    model: Any = None  # a hub name or folder; from Python also a model
    tokenizer: Any = None
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    quantize: Literal["4bit"] | None = None
    lora_rank: Annotated[int, Field(ge=0)] = 16
    lora_alpha: Count | None = None
    lora_targets: list[str] = []
    share_prefix: bool = True
    micro_batch_tokens: Count | None = None
    gradient_checkpointing: bool | None = None

    @field_validator("lora_targets", mode="before")
    @classmethod
    def _one_or_several_targets(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given or []


class DecodingConfig(Section):
    chat: bool = True
    system_prompt: str | None = None
    chat_template_kwargs: dict[str, JsonValue] = {}
    chat_date: str | None = None
    stop: list[Annotated[str, StringConstraints(min_length=1)]] = []
    max_new_tokens: Count = 64
    temperature: NonNegative = 1.0  # 0 is greedy
    top_k: Count | None = None
    top_p: Share | None = None

    @field_validator("top_k", "top_p", mode="before")
    @classmethod
    def _off_as_in_trl(cls, given: Any, info: Any) -> Any:
        return None if given == {"top_k": 0, "top_p": 1}[info.field_name] else given

    @field_validator("chat_template_kwargs", mode="before")
    @classmethod
    def _none_is_empty(cls, given: Any) -> Any:
        return {} if given is None else given

    @field_validator("chat_date", mode="before")
    @classmethod
    def _iso_date(cls, given: Any) -> str | None:
        """YAML may have read it as a date already."""
        return None if given is None else date.fromisoformat(str(given)).isoformat()


class CreditConfig(Section):
    kl_weight: NonNegative = 0.02
    advantage: Literal["centred", "standardised"] = "centred"
    controller: Literal["pi", "ascent"] = "pi"
    cvar_penalty: CvarPenaltyConfig | None = None
    gamma: Annotated[float, Field(gt=0, le=1)] = 1.0
    gae_lambda: Annotated[float, Field(ge=0, le=1)] = 0.95


class UpdateConfig(Section):
    steps: Annotated[int, Field(ge=0)] = 60
    prompts_per_step: Count = 6
    group_size: Annotated[int, Field(ge=2)] = 8
    learning_rate: Positive | None = None
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    kl_limit: Positive | None = 0.05
    loss: str = "dr_grpo"
    clip: Positive = 0.2
    clip_high: Positive | None = None
    iterations: Count = 1
    mask_truncated: bool = False
    resample: bool = False
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    weight_decay: NonNegative = 0.0
    max_grad_norm: Positive = 1.0


class OutputConfig(Section):
    output: Path = Path("runs/run")
    save_every: Count = 20
    keep_checkpoints: Count = 2
    keep_samples: Literal["group", "all"] = "group"
    trackers: list[Literal["tensorboard", "wandb", "mlflow", "comet_ml", "clearml", "trackio"]] = []
