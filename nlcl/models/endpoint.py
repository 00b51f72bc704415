"""A chat model behind an OpenAI-compatible server."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from nlcl.core.names import ENDPOINT
from nlcl.core.text import Message, Row
from nlcl.errors import NlclError

CONCURRENCY, RETRIES = 16, 5
# Servers share no error code for this.
TOO_LONG = re.compile(r"(?i)context.(?:length|size|window)|max.model.len|(?:prompt|input) is too long")


class Completion(NamedTuple):
    text: str
    truncated: bool = False
    thought: str = ""  # where the server gives it apart
    tool_calls: Sequence[Row] = ()  # as the server wrote them
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


Ask = Callable[[Row, Sequence[Message]], Completion | None]


@dataclass(frozen=True)
class Endpoint:
    """The address and the key stay in the environment, so that nothing which stores this can leak them."""

    model: str
    key: str = "model"  # where the recipe has it, for messages
    concurrency: int = CONCURRENCY
    retries: int = RETRIES

    def __post_init__(self) -> None:
        if not self.model:
            raise NlclError(f"{self.key}: name the server's model, as in {ENDPOINT}NAME")
        self.address()

    def complete(self, chats: Sequence[Sequence[Message]], request: Row) -> list[Completion | None]:
        """In order, with None for a chat that is too long. `request` has further fields of the JSON body."""
        with self.connected() as (ask, pool):
            return list(pool.map(partial(ask, request), chats))

    @contextmanager
    def connected(self) -> Iterator[tuple[Ask, ThreadPoolExecutor]]:
        """Yields the function that makes one request, and the threads to make them on."""
        from openai import OpenAI

        secret = os.environ.get("OPENAI_API_KEY", "").strip() or "no-key"  # a local server may need none
        with (
            OpenAI(base_url=self.address(), api_key=secret, max_retries=self.retries) as client,
            ThreadPoolExecutor(self.concurrency) as pool,
        ):
            yield partial(self._complete, client), pool

    def _complete(
        self, client: Any, request: Mapping[str, Any], chat: Sequence[Message]
    ) -> Completion | None:
        from openai import APIError

        try:
            answer = client.chat.completions.create(model=self.model, messages=chat, extra_body=request)
            choice, message = answer.choices[0], answer.choices[0].message
            if choice.finish_reason in ("error", "abort"):
                raise ValueError
            return Completion(
                message.content or getattr(message, "refusal", None) or "",
                choice.finish_reason == "length",
                getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None) or "",
                [call.model_dump() for call in message.tool_calls or ()],
                *((answer.usage.prompt_tokens, answer.usage.completion_tokens) if answer.usage else ()),
            )
        except APIError as error:
            status = getattr(error, "status_code", None)
            problem = f"status {status}: {error.body}" if status else str(error)
            if status == 413 or (status in (400, 422) and TOO_LONG.search(problem)):
                return None
            if status in (401, 403):  # a server that refuses a key often quotes a part of it
                problem = f"status {status}; check OPENAI_API_KEY"
        except (AttributeError, LookupError, TypeError, ValueError) as error:  # the client checks no shapes
            problem = f"it gave no chat completion ({type(error).__name__})"
        # Raised out here, so that no traceback shows the client's own error.
        problem = problem.replace(client.api_key, "[key]")
        raise NlclError(f"{self.key}: '{self.model}' at OPENAI_BASE_URL failed: {problem:.300}")

    def address(self) -> str:
        """The client's default is OpenAI's own server, where nobody asked to send anything."""
        if address := os.environ.get("OPENAI_BASE_URL", "").strip():
            return address
        raise NlclError(
            f"{self.key}: {ENDPOINT}{self.model} sends text to a server; set OPENAI_BASE_URL to its "
            "address, such as http://127.0.0.1:8000/v1"
        )
