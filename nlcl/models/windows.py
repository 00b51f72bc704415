"""Feeding text of any length to an encoder: overlapping windows, batched by length."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlcl.core.batching import batches_by_length
from nlcl.models.hardware import kind_of, wide_products

Window = dict[str, list[int]]
COMPLETION_MASK = "completion_mask"
SPARE_TOKENS = 16  # special tokens, and words that split differently at a window's edge
BATCH_TOKENS = {"cpu": 768, "gpu": 32768}


class Windows:
    """No token goes unread: every part of the prompt and of the completion is in some window."""

    def __init__(self, tokenizer: Any, config: Any, mark_completion: bool = False) -> None:
        self.tokenizer, self._mark_completion = tokenizer, mark_completion
        positions = getattr(config, "max_position_embeddings", 512)
        # Only its tokenizer knows that RoBERTa's first two positions are never used.
        self.limit: int = (
            tokenizer.model_max_length if tokenizer.model_max_length <= positions else positions - 2
        )

    def of(
        self, prompts: Sequence[str] | None, completions: Sequence[str], special: bool = True
    ) -> list[list[Window]]:
        """Each completion's windows; alone if there are no prompts."""
        windows = [[window] for window in self._encode(prompts, completions, special)]
        room = self.limit - SPARE_TOKENS
        for index, (whole,) in enumerate(windows):
            if len(whole["input_ids"]) <= self.limit:
                continue
            if prompts is None:
                windows[index] = self._encode(None, self._pieces(completions[index], room), special)
                continue
            prompt, completion = prompts[index], completions[index]
            prompt_room = min(
                len(self._offsets(prompt)), max(room // 2, room - len(self._offsets(completion)))
            )
            before, after = self._pieces(prompt, prompt_room), self._pieces(completion, room - prompt_room)
            # The completion is read against the prompt's end, and the prompt against the completion's start.
            pairs = [(before[-1], piece) for piece in after] + [(piece, after[0]) for piece in before[:-1]]
            windows[index] = self._encode([a for a, _ in pairs], [b for _, b in pairs], special)
        return windows

    @wide_products()
    def run(
        self, model: Callable[..., Tensor], windows: Sequence[Sequence[Window]], device: torch.device
    ) -> list[Tensor]:
        """The model's output for each text, as [its windows, outputs]."""
        flat = [window for text in windows for window in text]
        rows = 512 if self.tokenizer.pad_token_id is not None else 1
        batches = batches_by_length([len(w["input_ids"]) for w in flat], BATCH_TOKENS[kind_of(device)], rows)
        outputs = torch.cat([model(**self._padded([flat[i] for i in batch], device)) for batch in batches])
        order = torch.tensor([i for batch in batches for i in batch], device=device).argsort()
        return list(outputs.float().index_select(0, order).split([len(text) for text in windows]))

    def _padded(self, windows: Sequence[Window], device: torch.device) -> dict[str, Tensor]:
        lengths_B1 = np.array([[len(window["input_ids"])] for window in windows])
        real_BL, tables = np.arange(lengths_B1.max()) < lengths_B1, {}
        for key in windows[0]:
            table_BL = np.full(real_BL.shape, (self.tokenizer.pad_token_id or 0) if key == "input_ids" else 0)
            table_BL[real_BL] = np.fromiter(chain.from_iterable(window[key] for window in windows), np.int64)
            tables[key] = torch.from_numpy(table_BL).to(device)
        return tables

    def _encode(
        self, prompts: Sequence[str] | None, completions: Sequence[str], special: bool
    ) -> list[Window]:
        texts = [list(completions)] if prompts is None else [list(prompts), list(completions)]
        # A reply that spells out "</s>" or "[SEP]" must not be read as ending there.
        encoded = self.tokenizer(
            *texts, add_special_tokens=special, split_special_tokens=special, verbose=False
        )
        if self._mark_completion:
            encoded[COMPLETION_MASK] = [
                [int(text == len(texts) - 1) for text in row.sequence_ids] for row in encoded.encodings
            ]
        return [dict(zip(encoded.data, row, strict=True)) for row in zip(*encoded.data.values(), strict=True)]

    def _offsets(self, text: str) -> list[tuple[int, int]]:
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return list(encoded["offset_mapping"])

    def _pieces(self, text: str, size: int) -> list[str]:
        offsets = self._offsets(text)
        if len(offsets) <= size:
            return [text]
        starts = [*range(0, len(offsets) - size, max(1, size * 3 // 4)), len(offsets) - size]
        return [text[offsets[start][0] : offsets[start + size - 1][1]] for start in starts]
