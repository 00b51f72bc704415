"""One encoder with a reward head and a cost head for each constraint."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, TypedDict

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer, logging

from nlcl.clirl.manifest import Manifest
from nlcl.pretrained import default_device, open_pretrained
from nlcl.signals.windows import Window, Windows
from nlcl.text import Text, plain_text


class HeadScores(TypedDict):
    reward: float | None
    costs: dict[str, float]


class Heads(nn.Module):
    """Output 0 is the reward's logit; the rest are the costs'. Calibration is folded into `output`."""

    def __init__(self, encoder: Any, tokenizer: Any, manifest: Manifest) -> None:
        super().__init__()
        self.encoder, self.manifest = encoder, manifest
        self.windows = Windows(tokenizer, encoder.config)
        self.output = nn.Linear(encoder.config.hidden_size, 1 + len(manifest.costs), device="meta")
        self.output.to_empty(device="cpu")
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        self.to(default_device()).eval()

    @classmethod
    def on_encoder(cls, name: str, manifest: Manifest, key: str = "clirl.encoder", **options: Any) -> Self:
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # it would list the language-model head that we leave behind
        try:
            encoder = open_pretrained(AutoModel, name, key, dtype=torch.float32, **options)
        finally:
            logging.set_verbosity(verbosity)
        return cls(encoder, open_pretrained(AutoTokenizer, name, key), manifest)

    @classmethod
    def load(cls, folder: Path) -> Self:
        heads = cls.on_encoder(str(folder / "encoder"), Manifest.read(folder), "heads", use_safetensors=True)
        heads.output.load_state_dict(load_file(folder / "heads.safetensors"))
        return heads

    def save(self, folder: Path) -> None:
        self.encoder.save_pretrained(folder / "encoder")
        self.windows.tokenizer.save_pretrained(folder / "encoder")
        save_file(self.output.state_dict(), folder / "heads.safetensors")
        self.manifest.write(folder)

    def encode(self, prompts: Sequence[Text], completions: Sequence[str]) -> list[list[Window]]:
        return self.windows.of(
            [plain_text(p) for p in prompts] if self.manifest.reads_prompt else None, completions
        )

    def forward(self, texts: Sequence[Sequence[Window]]) -> Tensor:
        """Logits for each text. Its worst window counts: the lowest reward, the highest costs."""
        logits = self.windows.run(self._window_logits, texts, self.output.weight.device)
        return torch.stack(
            [x[0] if len(x) == 1 else torch.cat([x[:, :1].amin(0), x[:, 1:].amax(0)]) for x in logits]
        )

    @torch.inference_mode()
    def score(self, prompts: Sequence[Text], completions: Sequence[str]) -> list[HeadScores]:
        if not completions:
            return []
        return [
            {
                "reward": reward if self.manifest.has_reward else None,
                "costs": dict(zip(self.manifest.costs, costs, strict=True)),
            }
            for reward, *costs in self(self.encode(prompts, completions)).sigmoid().tolist()
        ]

    def _window_logits(self, **inputs: Tensor) -> Tensor:
        hidden_BLH = self.encoder(**inputs).last_hidden_state
        mask_BL1 = inputs["attention_mask"][:, :, None]
        logits: Tensor = self.output((hidden_BLH * mask_BL1).sum(1) / mask_BL1.sum(1).clamp(min=1))
        return logits
