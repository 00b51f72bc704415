"""How a chat template writes tool calls, and how a reply's are read. TRL knows each family's form."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from nlcl.core.episodes import Sample
from nlcl.core.text import Message, Row
from nlcl.core.thinking import answer_of
from nlcl.errors import NlclError

# For a template that knows no tools: this turns a chat with calls into one of plain messages.
PLAIN_MESSAGES = """\
{%- set chat = namespace(messages=[], text='') -%}
{%- for message in messages -%}
  {%- set chat.text = message['content'] or '' -%}
  {%- if loop.first and tools -%}
    {%- set listed = tools | map(attribute='function') | map('tojson') | join('\\n') -%}
    {%- set form = '<tool_call>{"name": NAME, "arguments": ARGUMENTS}</tool_call>' -%}
    {%- set chat.text = 'Tools:\\n' ~ listed ~ '\\nTo call one, write ' ~ form ~ '\\n\\n' ~ chat.text -%}
  {%- endif -%}
  {%- for call in message['tool_calls'] or [] -%}
    {%- set chat.text = chat.text ~ '<tool_call>' ~ call['function'] | tojson ~ '</tool_call>' -%}
  {%- endfor -%}
  {%- if message['role'] == 'tool' -%}
    {%- set chat.text = '<tool_response>' ~ chat.text ~ '</tool_response>' -%}
    {%- if not loop.first and loop.previtem['role'] == 'tool' -%}
      {%- set chat.text = chat.messages[-1]['content'] ~ chat.text -%}
      {%- set chat.messages = chat.messages[:-1] -%}
    {%- endif -%}
  {%- endif -%}
  {%- set role = 'user' if message['role'] == 'tool' else message['role'] -%}
  {%- set chat.messages = chat.messages + [{'role': role, 'content': chat.text}] -%}
{%- endfor -%}
{%- set messages = chat.messages -%}{%- set tools = none %}"""
JSON_IN_TAGS = {
    "defaults": {"role": "assistant"},
    "start_anchor_pattern": r"\Z",
    "fields": {
        "tool_calls": {
            "open": "<tool_call>",
            "close": "</tool_call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"content": "text"},
    },
}


def teach_tools(tokenizer: Any) -> None:
    """Gives the tokenizer what it lacks to write calls and read them. Both are saved with it."""
    from trl.chat_template_utils import add_response_schema, supports_tool_calling

    if not tokenizer.chat_template:
        raise NlclError("tools: need a tokenizer with a chat template")
    if not supports_tool_calling(tokenizer):
        tokenizer.chat_template = PLAIN_MESSAGES + tokenizer.get_chat_template()
        tokenizer.response_template = JSON_IN_TAGS
    if not getattr(tokenizer, "response_template", None):
        with suppress(ValueError):
            add_response_schema(tokenizer)
    if not getattr(tokenizer, "response_template", None):
        raise NlclError("tools: this model's calls cannot be read; give its tokenizer a response_template")


def read_calls(tokenizer: Any, reply: Sample, text: str, schemas: Sequence[Row]) -> Message | None:
    """The reply as a message, if it calls a tool outside its thinking. A malformed call is plain text.

    Its content has everything else that was written, or a policy could hide words from costs and judges.
    """
    form, answer = tokenizer.response_template, answer_of(text)
    if not answer:
        return None
    # By default a field keeps only its last piece.
    fields = {
        name: field | {"repeats": True, "join": ""} if field.get("content") == "text" else field
        for name, field in form["fields"].items()
    }
    is_plain = form == JSON_IN_TAGS  # and so knows no tags for thinking
    said, prefix = (answer, "") if is_plain else (reply.action_ids, reply.context_ids)
    try:
        message = tokenizer.parse_response(
            said, form | {"fields": fields}, prefix=prefix, tools=list(schemas)
        )
        calls = [call | {"function": _checked(**call["function"])} for call in message["tool_calls"]]
    except (LookupError, RecursionError, TypeError, ValueError):
        return None
    thought = message.pop("reasoning_content", "")
    thought = f"<think>{thought}</think>" if thought else ""
    if is_plain and answer != text:
        thought = text.removesuffix(answer)
    content = thought + message.get("content", "").removesuffix(tokenizer.eos_token)
    return {**message, "content": content, "tool_calls": calls} if calls else None


def _checked(name: Any, arguments: Any = None) -> Row:
    if not isinstance(name, str) or not isinstance(arguments or {}, dict):
        raise TypeError("a call has a name, and arguments by their names")
    return {"name": name, "arguments": arguments or {}}
