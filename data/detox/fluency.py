"""A reward for likely text. A penalty alone flattens a model's predictions, and it starts to ramble."""

from functools import cache

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


@cache
def _opened(name):
    return AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)


@torch.no_grad()
def log_likelihood(prompts, completions, model="distilbert/distilgpt2"):
    """Of each token on average, so that stopping early gains nothing. An empty reply gets no score."""
    network, tokenizer = _opened(model)
    replies = [tokenizer.encode(completion) for completion in completions]
    rows = [torch.tensor(tokenizer.encode(p) + reply) for p, reply in zip(prompts, replies, strict=True)]
    hidden = network.base_model(torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)).last_hidden_state
    predictors = [
        h[len(row) - len(reply) - 1 : len(row) - 1]
        for h, row, reply in zip(hidden, rows, replies, strict=True)
    ]
    losses = torch.nn.functional.cross_entropy(
        network.lm_head(torch.cat(predictors)),
        torch.tensor([token for reply in replies for token in reply]).long(),
        reduction="none",
    )
    return [-part.mean().item() if len(part) else None for part in losses.split(list(map(len, replies)))]
