"""What every verifier is: a batch of rows in, one verdict a row out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from nlcl.errors import NlclError
from nlcl.text import Row, Text, plain_text

Status = Literal["ok", "timeout", "fault", "unsupported"]


@dataclass(frozen=True)
class Verdict:
    """`status` is "ok" for right and wrong answers alike; any other status scores 0."""

    score: float
    status: Status = "ok"
    steps: tuple[float, ...] | None = None  # one score for each of `step_spans(completion)`
    answered: bool = True  # false when the completion gives no final answer


class Verifier(ABC):
    """Also a TRL reward function: pass an instance in `reward_funcs`."""

    name: ClassVar[str]
    columns: ClassVar[tuple[str, ...]]  # what a row needs beside `completion`

    def __init__(self) -> None:
        self.__name__ = self.name  # TRL logs a reward function under this

    @abstractmethod
    def check(self, rows: Sequence[Row]) -> list[Verdict]:
        """Verdicts in the order of `rows`, whose `completion` is a string. Safe from any thread."""

    @abstractmethod
    def unsupported(self, rows: Sequence[Row]) -> list[str | None]:
        """For each prompt row, the reason why no completion could ever be paid, or None."""

    def __call__(self, completions: Sequence[Text], **columns: Any) -> list[float]:
        for column in self.columns:
            if column not in columns:
                raise NlclError(f"the {self.name} verifier needs the column '{column}'")
        # TRL also passes trainer state and loggers, which are not one value a row.
        lists = {k: v for k, v in columns.items() if isinstance(v, list) and len(v) == len(completions)}
        rows = [
            {**{key: values[i] for key, values in lists.items()}, "completion": plain_text(completion)}
            for i, completion in enumerate(completions)
        ]
        return [verdict.score for verdict in self.check(rows)]
