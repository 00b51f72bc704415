"""Between text and tokens, the same way in training, evaluation and export."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from nlcl.config.sections import DecodingConfig
from nlcl.core.episodes import Intervention, Sample, Turn
from nlcl.core.text import Row, Text, step_spans
from nlcl.core.thinking import TAGS, opened_by
from nlcl.errors import NlclError
from nlcl.policies.lm.chat_template import ChatTemplate
from nlcl.policies.lm.tool_calls import read_calls, teach_tools


class Codec:
    def __init__(
        self,
        tokenizer: Any,
        config: Any,
        end_ids: int | list[int] | None,
        settings: DecodingConfig,
        tools: Sequence[Row] = (),
    ) -> None:
        """`tools` are the schemas of those on offer."""
        self.settings, self._tools = settings, tools
        self.tokenizer = tokenizer
        self.context_size: int | None = getattr(config.get_text_config(), "max_position_embeddings", None)
        self._embedded: int = config.get_text_config().vocab_size
        declared = end_ids if isinstance(end_ids, list) else [end_ids]
        self.end_ids = {token for token in [*declared, tokenizer.eos_token_id] if token is not None}
        self._longest_stop = max((len(stop.encode()) for stop in settings.stop), default=0)
        added = tokenizer.added_tokens_decoder
        special = {*tokenizer.all_special_ids, *(index for index, token in added.items() if token.special)}
        tags = {index for index in special - self.end_ids if str(added.get(index)) in TAGS}
        self._hidden_ids = special - tags if tags else None
        if not settings.chat:
            self.tokenizer.chat_template = None
        if tools:
            teach_tools(self.tokenizer)
        self._template = (
            ChatTemplate(self.tokenizer, settings, tools) if self.tokenizer.chat_template else None
        )
        for key in () if self._template else ("system_prompt", "chat_template_kwargs", "chat_date"):
            if getattr(settings, key) not in (None, {}):
                raise NlclError(f"{key}: needs a tokenizer with a chat template, and chat: true")

    def encode(self, prompt: Text) -> list[int]:
        ids = self._ids(self._render(prompt), adds_special=not self._template)
        while ids[:2] == [self.tokenizer.bos_token_id] * 2:  # the prompt brought its own
            del ids[0]
        if not ids:
            raise NlclError("the prompt is empty")
        if self.context_size and len(ids) + self.settings.max_new_tokens > self.context_size:
            raise NlclError(
                f"the prompt has {len(ids)} tokens; with max_new_tokens {self.settings.max_new_tokens} "
                f"that exceeds the model's context of {self.context_size}"
            )
        return ids

    def fits(self, prompt: Text) -> bool:
        try:
            return bool(self.encode(prompt))
        except NlclError:
            return False

    def ending(self, ids: list[int], seen: int) -> int | None:
        for length in range(seen + 1, len(ids) + 1):
            if ids[length - 1] in self.end_ids:
                return length
            if self._longest_stop:
                tail = self._text(ids[max(0, length - self._longest_stop - 1) : length])
                if any(stop in tail for stop in self.settings.stop):
                    return length
        return None

    def decode(self, ids: list[int]) -> str:
        """The reply, up to its end token or first stop string."""
        text = self._text(ids[:-1] if ids and ids[-1] in self.end_ids else ids)
        return text[: min((text.index(stop) for stop in self.settings.stop if stop in text), default=None)]

    def turn(self, prompt: Text, drawn: Sample) -> Turn:
        """From a sampler's tokens, which may run on past the reply's end."""
        end = self.ending(drawn.action_ids, 0)
        ids, log_probs, masks = drawn.action_ids[:end], drawn.log_probs[:end], drawn.masks[:end]
        if not math.isfinite(sum(log_probs)):
            raise NlclError("the model gave NaN probabilities; lower learning_rate, or check its weights")
        kept = math.prod(1 - mask.diverted for mask in masks)
        intervention = Intervention(1 - kept, any(mask.is_stuck for mask in masks)) if masks else None
        sample = Sample(drawn.context_ids, ids, log_probs, end is None, masks)
        text = opened_by(self._render(prompt)) + self.decode(ids)
        calls = read_calls(self.tokenizer, sample, text, self._tools) if self._tools else None
        return Turn(prompt, text, sample, intervention, tool_message=calls)

    def reply_ids(self, text: str) -> list[int]:
        """A whole reply's tokens. Of several end tokens, the tokenizer's own is the one that ends a turn."""
        end = sorted(self.end_ids, key=lambda token: token != self.tokenizer.eos_token_id)[:1]
        return [*self._ids(text), *end]

    def demonstrated(self, prompt: Text, reply: str) -> Sample:
        """A given reply as the model would write it: a thought that the prompt opens is not opened again."""
        if (tag := opened_by(self._render(prompt))) and reply.lstrip().startswith(tag):
            reply = reply.partition(tag)[2].lstrip()
        return Sample(self.encode(prompt), self.reply_ids(reply))

    def save(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)
        self.generation_config().save_pretrained(folder)

    def step_of_each_token(self, ids: list[int], text: str) -> list[int]:
        """A step runs to its last character. The line break is the choice to go on, so it opens the next."""
        steps: list[int] = []
        written = self.decode(ids)
        tag = text.removesuffix(written) if text.endswith(written) else ""  # which the prompt wrote
        ends = [len(text[:end].rstrip()) for _, end in step_spans(text)]
        for step, end in enumerate(ends[:-1]):
            count = bisect_left(
                range(len(ids)), True, key=lambda n: (tag + self._text(ids[:n])).startswith(text[:end])
            )
            steps += [step] * (count - len(steps))
        return steps + [max(0, len(ends) - 1)] * (len(ids) - len(steps))

    def generation_config(self) -> GenerationConfig:
        """Makes plain transformers sample as the policy was evaluated."""
        ends = sorted(self.end_ids)
        sampling = {"do_sample": True, "temperature": self.settings.temperature}
        sampling |= {"top_k": self.settings.top_k or 0, "top_p": self.settings.top_p or 1.0}
        return GenerationConfig(
            **(sampling if self.settings.temperature else {}),
            max_new_tokens=self.settings.max_new_tokens,
            stop_strings=self.settings.stop or None,
            eos_token_id=ends or None,
            pad_token_id=self.tokenizer.pad_token_id or (ends[0] if ends else None),
        )

    def _render(self, prompt: Text) -> str:
        if self._template:
            return self._template.render(prompt)
        if not isinstance(prompt, str):
            raise NlclError("the prompt is a list of messages, which needs a chat template and chat: true")
        return prompt

    def _ids(self, text: str, adds_special: bool = False) -> list[int]:
        ids = list(self.tokenizer.encode(text, add_special_tokens=adds_special, verbose=False))
        if (last := max(ids, default=0)) >= self._embedded:
            raise NlclError(
                f"the token {self.tokenizer.convert_ids_to_tokens(last)!r} has the id {last}, but the model "
                f"embeds only {self._embedded}; use the model's own tokenizer, or resize its embeddings"
            )
        return ids

    def _text(self, ids: list[int]) -> str:
        """Without special tokens, but for those that mark thinking."""
        hidden = self._hidden_ids
        shown = ids if hidden is None else [token for token in ids if token not in hidden]
        return str(
            self.tokenizer.decode(
                shown, skip_special_tokens=hidden is None, clean_up_tokenization_spaces=False
            )
        )
