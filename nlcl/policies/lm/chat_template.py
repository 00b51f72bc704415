"""A tokenizer's chat template, with a recipe's settings written into it so that an export keeps them."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from nlcl.config.sections import DecodingConfig
from nlcl.core.text import Message, Row, Text, as_messages
from nlcl.errors import NlclError

DEFAULT_DATE = "2026-01-01"
PROBE = "nlclprobe"  # a message's words, to find where a template puts them
_CLOCK = re.compile(r"\{%- macro strftime_now\(format\) -%\}.*?\{%- endmacro %\}")
_MARKER = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|\S+")


class ChatTemplate:
    def __init__(self, tokenizer: Any, settings: DecodingConfig, tools: Sequence[Row] = ()) -> None:
        """Changes the tokenizer's template. One that has the settings already stays as it is."""
        self._tokenizer, self._system_prompt = tokenizer, settings.system_prompt
        self._bos: str = tokenizer.bos_token or ""
        template = original = tokenizer.get_chat_template()
        if settings.system_prompt is not None:
            if PROBE not in self._with_system_probe():
                raise NlclError("system_prompt: this chat template takes no system message; remove it")
            template = _with_system_prompt(template, settings.system_prompt)
        defaults = settings.chat_template_kwargs | ({"tools": list(tools)} if tools else {})
        template = _with_date(_with_defaults(template, defaults), settings.chat_date)
        if template != original:
            tokenizer.chat_template = template

    def render(self, prompt: Text) -> str:
        messages = as_messages(prompt)
        text = messages[0].get("content") if [m["role"] for m in messages] == ["user"] else None
        if isinstance(text, str) and self._is_rendered(text):
            return self._completed(text)
        return self._apply(messages)

    def _apply(self, messages: Sequence[Message]) -> str:
        try:
            return str(
                self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            )
        except (TemplateError, TypeError) as error:
            roles = ", ".join(message["role"] for message in messages)
            raise NlclError(f"the chat template refuses a prompt with the roles {roles}: {error}") from error

    def _with_system_probe(self) -> str:
        try:
            return self._apply([{"role": "system", "content": PROBE}, {"role": "user", "content": "?"}])
        except NlclError:
            return ""

    @cached_property
    def _frame(self) -> tuple[str, str]:
        """What the template writes before a user's words, and after them."""
        head, _, tail = self._apply(as_messages(PROBE)).rpartition(PROBE)
        return head, tail

    @cached_property
    def _openers(self) -> tuple[str, ...]:
        """The markers with which a chat may begin. One that has a system message may lack the others."""
        heads = (self._frame[0], self._with_system_probe().partition(PROBE)[0])
        markers = [_first_marker(head.lstrip().removeprefix(self._bos)) for head in heads]
        last = _MARKER.findall(self._frame[0])[-1:]
        return tuple(filter(None, [self._bos, *markers, *(tag for tag in last if tag[0] in "<[")]))

    def _is_rendered(self, text: str) -> bool:
        """Markers that a prompt only quotes, further in, do not count."""
        closer = _first_marker(self._frame[1])
        return bool(closer) and closer in text and text.lstrip().startswith(self._openers)

    def _completed(self, text: str) -> str:
        """With one BOS token, and with the assistant's cue if that was left off or lost its white space."""
        head, tail = self._frame
        if self._system_prompt and self._system_prompt.strip() not in text:
            raise NlclError("system_prompt: cannot be added to a prompt that already holds the chat template")
        if self._bos and head.lstrip().startswith(self._bos) and not text.lstrip().startswith(self._bos):
            text = self._bos + text
        before, closer, after = text.rpartition(_first_marker(tail))
        return before + tail.lstrip() if tail.lstrip().startswith(closer + after.rstrip()) else text


def _first_marker(text: str) -> str:
    found = _MARKER.search(text)
    return found[0] if found else ""


def _with_system_prompt(template: str, system_prompt: str) -> str:
    message = json.dumps({"role": "system", "content": system_prompt}, ensure_ascii=False)
    opening = (
        "{%- if messages[0]['role'] != 'system' -%}"
        f"{{%- set messages = [{message}] + messages -%}}"
        "{%- endif %}"
    )
    return _with_opening(template, opening)


def _with_defaults(template: str, arguments: Mapping[str, Any]) -> str:
    for name, value in arguments.items():
        if name in ("messages", "add_generation_prompt"):
            raise NlclError(f"chat_template_kwargs.{name}: is set by nlcl; remove it")
        if not (name.isidentifier() and re.search(rf"\b{name}\b", template)):
            raise NlclError(f"chat_template_kwargs.{name}: means nothing to this model's chat template")
        # transformers passes `tools` and `documents` as none when they are not given.
        is_missing = f"{name} is not defined or {name} is none"
        opening = f"{{%- if {is_missing} -%}}{{%- set {name} = {value!r} -%}}{{%- endif %}}"
        template = _with_opening(template, opening)
    return template


def _with_date(template: str, day: str | None) -> str:
    """A macro takes the place of transformers' clock, or prompts would change overnight."""
    if "strftime_now" not in template:
        if day:
            raise NlclError("chat_date: this model's chat template prints no date; remove it")
        return template
    if (clock := _CLOCK.search(template)) and not day:
        return _with_opening(template, clock[0])
    template, fixed = _CLOCK.sub("", template), date.fromisoformat(day or DEFAULT_DATE)
    codes = sorted(set(re.findall(r"%-?[aAbBdeFHIjmMpSTyY]", template)))
    filters = "".join(f" | replace({code!r}, {fixed.strftime(code)!r})" for code in codes)
    return f"{{%- macro strftime_now(format) -%}}{{{{ format{filters} }}}}{{%- endmacro %}}{template}"


def _with_opening(template: str, opening: str) -> str:
    """Of two openings that set the same thing, the first counts."""
    return opening + template.replace(opening, "")
