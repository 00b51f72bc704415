"""Prompts with tools: the model calls Python functions, reads their results, and goes on."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from nlcl.core.episodes import Episode
from nlcl.core.interfaces import Advance, Sampler, unwatched
from nlcl.core.plugins import in_background, load_plugin, user_code
from nlcl.core.text import Message, Row, Text, as_messages
from nlcl.data.prompts import Prompt
from nlcl.errors import NlclError
from nlcl.tasks.prompts import PromptTask


class Toolbox:
    def __init__(self, tools: Sequence[Any], most_calls: int) -> None:
        """Each tool is a function or a plug-in's name. `most_calls` is for one episode."""
        functions = [load_plugin(tool) if isinstance(tool, str) else tool for tool in tools]
        self.schemas, self.most_calls = list(map(_schema, functions)), most_calls
        names = [schema["function"]["name"] for schema in self.schemas]
        self._functions = dict(zip(names, functions, strict=True))
        if len(self._functions) < len(names):
            raise NlclError(f"tools: two are called '{max(names, key=names.count)}'")

    def run(self, calls: Sequence[Sequence[Row]]) -> list[list[Message]]:
        """Each episode's calls run in their order. Episodes overlap while they await."""
        messages: list[list[Message]] = [[] for _ in calls]
        for at in range(max(map(len, calls), default=0)):
            begun = [
                (own[at], self._begin(own[at]), kept)
                for own, kept in zip(calls, messages, strict=True)
                if at < len(own)
            ]
            for call, result, kept in begun:
                content = str(result.result() if isinstance(result, Future) else result)
                answers = {"tool_call_id": call["id"]} if "id" in call else {}
                kept.append({"role": "tool", "name": call["function"]["name"], "content": content, **answers})
        return messages

    def _begin(self, call: Row) -> Any:
        """On the caller's thread, to which a database connection or a signal handler may be tied."""
        name = call["function"]["name"]
        with user_code(f"tools: {name}"):
            try:
                if name not in self._functions:
                    raise LookupError(f"there is no tool '{name}'")
                result = self._functions[name](**call["function"]["arguments"])
            except Exception as error:
                return _as_result(error)
        return in_background(f"tools: {name}", _awaited(result)) if inspect.isawaitable(result) else result


class ToolTask:
    """Each reply is a turn with its own sample, so a tool's output is only ever context."""

    def __init__(
        self,
        sampler: Sampler,
        prompt_at: Callable[[int], Prompt],
        seed: int,
        purpose: int,
        toolbox: Toolbox,
        fits: Callable[[Text], bool],
    ) -> None:
        self._first_turns = PromptTask(sampler, lambda start: _as_chat(prompt_at(start)), seed, purpose)
        self._sampler, self._seed, self._toolbox, self._fits = sampler, (seed, purpose), toolbox, fits

    def play(
        self, starts: Sequence[int], count: int, step: int, advance: Advance = unwatched
    ) -> list[list[Episode]]:
        groups = self._first_turns.play(starts, count, step, advance)
        episodes = {
            (start, member): episode
            for start, group in zip(starts, groups, strict=True)
            for member, episode in enumerate(group)
        }
        going_on = list(episodes)
        for turn in range(self._toolbox.most_calls):  # never fewer, since processes may sample in step
            calling = [
                key for key in going_on if 0 < len(_calls(episodes[key])) <= self._calls_left(episodes[key])
            ]
            results = dict(
                zip(calling, self._toolbox.run([_calls(episodes[k]) for k in calling]), strict=True)
            )
            chats = {key: episodes[key].messages + results[key] for key in calling}
            going_on = [key for key in calling if self._fits(chats[key])]
            seeds = [(*self._seed, *key, turn + 1) for key in going_on]
            replies = self._sampler.sample([chats[key] for key in going_on], seeds, 1)
            for key, (reply,) in zip(going_on, replies, strict=True):
                turns = [*episodes[key].turns, reply._replace(observation=results[key])]
                episodes[key] = replace(episodes[key], turns=turns)
        return [[_ended(episodes[start, member]) for member in range(count)] for start in starts]

    def _calls_left(self, episode: Episode) -> int:
        return self._toolbox.most_calls - sum(len(turn.observation) for turn in episode.turns[1:])


async def _awaited(result: Awaitable[Any]) -> Any:
    try:
        return await result
    except Exception as error:
        return _as_result(error)


def _as_result(error: Exception) -> Row:
    """The model may have caused it, and can mend it."""
    return {"error": str(error) or type(error).__name__}


def _calls(episode: Episode) -> list[Row]:
    return list((episode.turns[-1].tool_message or {}).get("tool_calls", ()))


def _ended(episode: Episode) -> Episode:
    """One that ends on a call has run out of calls or of context, and so counts as cut off."""
    *earlier, last = episode.turns
    sample = last.sample._replace(truncated=last.sample.truncated or bool(last.tool_message))
    return replace(episode, turns=[*earlier, last._replace(sample=sample)])


def _as_chat(prompt: Prompt) -> Prompt:
    return replace(prompt, row={**prompt.row, "prompt": as_messages(prompt.row["prompt"])})


def _schema(function: Any) -> Row:
    from transformers.utils import chat_template_utils

    if not inspect.isroutine(function):
        raise NlclError(f"tools: {function!r:.80} is not a function")
    try:
        return chat_template_utils.get_json_schema(function)
    except (
        chat_template_utils.DocstringParsingException,
        chat_template_utils.TypeHintParsingException,
    ) as error:
        raise NlclError(f"tools: {error}; a tool needs type hints, and a docstring with its Args:") from error
