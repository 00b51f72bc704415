"""A model behind an OpenAI-compatible server, as a sampler for evaluation."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from threading import Lock
from typing import Any

from nlcl.config.sections import DecodingConfig
from nlcl.core.episodes import Sample, Turn
from nlcl.core.interfaces import Advance, Seed, unwatched
from nlcl.core.progress import notice
from nlcl.core.storage import contents, fingerprint, remove, write_text
from nlcl.core.text import Message, Row, Text, as_messages, reply_text
from nlcl.errors import NlclError
from nlcl.models.endpoint import Completion, Endpoint

UNKNOWN_TOKEN = -1  # a server tells how many there were, and not which


class EndpointSampler:
    """Each reply is kept on disk until `finish`, so that an interrupted evaluation pays for none twice."""

    dtype = "the server's"

    def __init__(
        self, endpoint: Endpoint, settings: DecodingConfig, tools: Sequence[Row], purpose: str
    ) -> None:
        """`purpose` tells this evaluation's replies from another's."""
        self._endpoint, self._system_prompt = endpoint, settings.system_prompt
        optional = {key: getattr(settings, key) for key in ("stop", "top_p", "top_k", "chat_template_kwargs")}
        self._request = {"max_tokens": settings.max_new_tokens, "temperature": settings.temperature} | {
            key: value for key, value in (optional | {"tools": list(tools)}).items() if value
        }
        self.tokens_used, self._counting = Counter[str](), Lock()
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nlcl", "replies")
        self._folder = cache / fingerprint([endpoint.address(), endpoint.model, purpose])
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        if kept := len(contents(self._folder)):
            notice(f"Resuming with {kept:,} replies from {self._folder}; delete it if the model has changed")

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Within it, any thread may `sample`."""
        with self._endpoint.connected() as (self._ask, self._pool):
            yield

    def sample(
        self, prompts: Sequence[Text], seeds: Sequence[Seed], count: int, advance: Advance = unwatched
    ) -> list[list[Turn]]:
        asked = [
            (prompt, (*seed, n)) for prompt, seed in zip(prompts, seeds, strict=True) for n in range(count)
        ]
        groups = []
        for prompt, replies in zip(prompts, batched(self._pool.map(self._reply, asked), count), strict=True):
            groups.append([self._turn(prompt, reply) for reply in replies])
            advance(1)
        return groups

    def fits(self, prompt: Text) -> bool:
        """Only the server knows, and its refusal stops the evaluation."""
        return True

    def finish(self) -> None:
        remove(self._folder)

    def _reply(self, asked: tuple[Text, Seed]) -> Completion:
        chat = list(map(_for_the_server, as_messages(asked[0])))
        if self._system_prompt is not None and chat[0]["role"] != "system":
            chat.insert(0, {"role": "system", "content": self._system_prompt})
        file = self._folder / (name := fingerprint([chat, asked[1], self._request]))
        if file.exists():
            return Completion(*json.loads(file.read_bytes()))
        reply = self._ask(self._request | {"seed": int(name[:7], 16)}, chat)
        if reply is None:
            raise NlclError(f"model: the server finds a prompt too long: {chat[-1]['content']!r:.200}")
        if reply.completion_tokens is None:
            raise NlclError("model: the server's reply has no `usage`, so its length is unknown")
        write_text(file, json.dumps(reply))
        return reply

    def _turn(self, prompt: Text, reply: Completion) -> Turn:
        with self._counting:
            self.tokens_used.update(prompt=reply.prompt_tokens or 0, completion=reply.completion_tokens or 0)
        calls = list(map(_with_arguments, reply.tool_calls))
        is_unfinished = reply.truncated and not reply.text and not calls
        thought = f"<think>{reply.thought}{'' if is_unfinished else '</think>'}" if reply.thought else ""
        message = {"role": "assistant", "content": thought + reply.text, "tool_calls": calls}
        sample = Sample([], [UNKNOWN_TOKEN] * (reply.completion_tokens or 0), [], reply.truncated)
        return Turn(prompt, reply_text([message]), sample, tool_message=message if calls else None)


def _with_arguments(call: Row) -> Row:
    """Arguments that are no JSON object make the tool fail, and the model is told."""
    text = call["function"]["arguments"]
    try:
        arguments = dict(json.loads(text or "{}"))
    except (RecursionError, TypeError, ValueError):
        arguments = {"unreadable": text}
    return {
        "id": call["id"],
        "type": "function",
        "function": {"name": call["function"]["name"], "arguments": arguments},
    }


def _for_the_server(message: Message) -> Message:
    """It takes a call's arguments as JSON text."""
    calls: list[Any] = [
        {**call, "function": {**call["function"], "arguments": json.dumps(call["function"]["arguments"])}}
        for call in message.get("tool_calls") or ()
    ]
    return {**message, "tool_calls": calls} if calls else message
