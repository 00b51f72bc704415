"""An estimate of the GPU memory that training takes, from the model's shapes alone."""

from typing import Any, NamedTuple

from torch import nn
from transformers.pytorch_utils import Conv1D

from nlcl.config.sections import ModelConfig
from nlcl.policies.lm.causal_lm import MICRO_BATCH_TOKENS, activations_a_token, checkpoints_activations
from nlcl.policies.lm.decoder import SAMPLING_ROWS, cached_values
from nlcl.policies.lm.logits import LOGITS_PER_CHUNK
from nlcl.policies.lm.lora import adapted_layers
from nlcl.rollouts.processes import Launch

NF4_BYTES = 0.516  # a weight, with its share of the scales
ZERO_BUCKET, ZERO_LIVE_WEIGHTS = 5e8, 1e9  # DeepSpeed's defaults
LOGIT_COPIES = 3  # of a chunk, in fp32


class Batch(NamedTuple):
    prompts: int
    group_size: int
    prompt_tokens: int
    reply_tokens: int


def estimate_memory(
    model: Any, settings: ModelConfig, batch: Batch, launch: Launch, keeps_reference: bool, decodes: bool
) -> dict[str, float]:
    """GB on each GPU: what always stays there, and what sampling and training each add to it."""
    size, config = 4 if settings.dtype == "float32" else 2, model.config.get_text_config()
    total, layers = model.num_parameters(), config.num_hidden_layers
    shard = 1 / launch.processes if launch.shards_weights else 1
    adapted = [model.get_submodule(name).weight for name in adapted_layers(model, settings.lora_targets)]
    if settings.lora_rank:
        trained, frozen = settings.lora_rank * sum(sum(weight.shape) for weight in adapted), total * size
        copy = size * (total if launch.shards_weights else sum(weight.numel() for weight in adapted))
    else:
        trained, frozen, copy = total, 0, total * size
    if settings.quantize:
        linears = [m for m in model.modules() if isinstance(m, nn.Linear | Conv1D)]
        rounded = sum(m.weight.numel() for m in linears if m is not model.get_output_embeddings())
        frozen, copy = total * size - rounded * (size - NF4_BYTES), 0
    state, gradient = _bytes_a_trained_weight(launch, size)
    reference = total * size * shard * (keeps_reference and not settings.lora_rank)

    prompts = -(-batch.prompts // launch.processes)
    rows = min(prompts * batch.group_size, SAMPLING_ROWS["gpu"])
    cache = (
        size * cached_values(config) * rows * (batch.reply_tokens + batch.prompt_tokens / batch.group_size)
    )
    tokens = min(
        settings.micro_batch_tokens or MICRO_BATCH_TOKENS["gpu"],
        prompts * (batch.prompt_tokens + batch.group_size * batch.reply_tokens),
    )
    activations = tokens * size * activations_a_token(model)
    if checkpoints_activations(settings):
        activations = activations / layers + tokens * size * config.hidden_size * layers
    logits = LOGIT_COPIES * 4 * min(LOGITS_PER_CHUNK["gpu"], tokens * config.vocab_size)
    embeddings = total - model.num_parameters(exclude_embeddings=True)
    gathered = size * 2 * (total / layers + embeddings) * launch.shards_weights
    if launch.engine == "zero":  # its bucket for gradients, and the weights that it keeps for reuse
        gathered += size * (ZERO_BUCKET + min(total, ZERO_LIVE_WEIGHTS) * launch.shards_weights)
    parts = {
        "weights and optimizer": frozen * shard * (not launch.offloads) + trained * state + reference,
        "sampling": copy + cache if decodes else gathered,
        "training": trained * gradient + gathered + activations + logits,
    }
    parts["peak"] = parts["weights and optimizer"] + max(parts["sampling"], parts["training"])
    return {name: value / 1e9 for name, value in parts.items()}


def _bytes_a_trained_weight(launch: Launch, size: int) -> tuple[float, float]:
    """For itself and Adam's two moments, and for its gradient."""
    share = 0 if launch.offloads else 1 / launch.processes
    if launch.engine == "ddp":
        return 12 + 4 * (launch.processes > 1), 4  # DDP keeps buckets as large as the gradient
    if launch.engine == "fsdp2":
        return 12 * share, 4 * share
    return 12 * share + size * (share if launch.shards_weights else 1), (4 + size) * share
