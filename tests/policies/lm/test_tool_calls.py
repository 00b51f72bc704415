"""Tool calls, written by real chat templates and read back."""

import pytest
from real_templates import SIZE, byte_tokenizer, seen
from transformers import AutoTokenizer, LlamaConfig
from transformers.utils import get_json_schema

from nlcl.config.sections import DecodingConfig
from nlcl.core.episodes import Sample
from nlcl.policies.lm.codec import Codec


def scale(number: int, unit: str) -> int:
    """Scales a number.

    Args:
        number: The number.
        unit: Its unit.
    """


CALL = {"type": "function", "function": {"name": "scale", "arguments": {"number": 3, "unit": "7"}}}
QUESTION = [{"role": "user", "content": "Go"}]
CHAT = [*QUESTION, {"role": "assistant", "content": "", "tool_calls": [CALL]}]
RESULT = {"role": "tool", "name": "scale", "content": "twenty-one"}


def codec_with_tools(tokenizer):
    config = LlamaConfig(vocab_size=SIZE, max_position_embeddings=10_000)
    return Codec(tokenizer, config, None, DecodingConfig(), [get_json_schema(scale)])


def message_of(codec, text):
    ids = codec.tokenizer.encode(text, add_special_tokens=False)
    return codec.turn(QUESTION, Sample(codec.encode(QUESTION), ids, [0.0] * len(ids))).tool_message


def calls_in(codec, text):
    return (message_of(codec, text) or {}).get("tool_calls")


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("qwen2_5", '<tool_call>\n{"name": "scale", "arguments": {"number": 3, "unit": "7"}}\n</tool_call>'),
        ("gemma", '<tool_call>{"name": "scale", "arguments": {"number": 3, "unit": "7"}}</tool_call>'),
        ("phi3", 'Sure. <tool_call>{"name": "scale", "arguments": {"number": 3, "unit": "7"}}</tool_call>'),
        ("llama3_1", '{"name": "scale", "parameters": {"number": 3, "unit": "7"}}<|eot_id|>'),
    ],
)
def test_a_call_is_read_and_its_result_shown_also_once_saved(template, text, tmp_path):
    first = codec_with_tools(byte_tokenizer(template))
    first.save(tmp_path)
    again = codec_with_tools(AutoTokenizer.from_pretrained(tmp_path))
    assert again.tokenizer.chat_template == first.tokenizer.chat_template
    for codec in (first, again):
        assert calls_in(codec, text) == [CALL] and not calls_in(codec, "No need.")
        shown = seen(codec, [*CHAT, RESULT, RESULT])
        assert shown.count("Scales a number") == 1 and shown.count("twenty-one") == 2


@pytest.mark.parametrize(
    "inside",
    ["{", "[1]", '"scale"', '{"arguments": {}}', '{"name": "scale", "arguments": 3}', "[" * 5000],
    ids=lambda text: text[:20],
)
def test_a_malformed_call_is_plain_text(inside):
    assert not calls_in(codec_with_tools(byte_tokenizer("gemma")), f"<tool_call>{inside}</tool_call>")


def test_a_call_that_is_only_thought_of_is_not_made():
    call = '<tool_call>{"name": "scale", "arguments": {}}</tool_call>'
    for template in ("gemma", "qwen3"):
        codec = codec_with_tools(byte_tokenizer(template))
        assert not calls_in(codec, f"<think>{call}") and not calls_in(codec, f"<think>{call}</think>No.")


@pytest.mark.parametrize("thought", ["<thinking>{}</thinking>", "perhaps {} or not</think>"])
def test_nor_under_other_tags(thought):
    call = '<tool_call>{"name": "scale", "arguments": {}}</tool_call>'
    assert not calls_in(codec_with_tools(byte_tokenizer("gemma")), thought.format(call) + "No.")


@pytest.mark.parametrize("template", ["gemma", "qwen2_5", "qwen3"])
def test_no_word_beside_a_call_is_lost(template):
    call = '<tool_call>{"name": "scale", "arguments": {}}</tool_call>'
    codec = codec_with_tools(byte_tokenizer(template))
    message = message_of(codec, f"<think>one</think>two {call} three {call} four</s>")
    assert len(message["tool_calls"]) == 2
    assert all(word in message["content"] for word in ("<think>one</think>", "two", "three", "four"))
