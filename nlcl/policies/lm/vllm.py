"""Rollouts from vLLM, through TRL's `VLLMGeneration`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from accelerate.utils import gather_object

from nlcl.config.sections import ModelConfig, VllmConfig
from nlcl.core.episodes import Sample, Turn
from nlcl.core.interfaces import Advance, Seed, unwatched
from nlcl.core.text import Text
from nlcl.errors import NlclError
from nlcl.models.identity import adapter_in
from nlcl.models.sharding import whole
from nlcl.policies.lm.causal_lm import CausalLM
from nlcl.policies.lm.decoder import SAMPLING_ROWS
from nlcl.policies.lm.startup_trial import PROMPT

SECONDS_TO_CONNECT = 60
TRIAL_REPLIES = 4
LARGEST_GAP = 0.15  # in a token's log-probability, on average, that rounding in bf16 can explain
LORA_FLAGS = "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, --enable-lora, --max-lora-rank and --max-loras 2"


class VllmSampler:
    """Every process must call it together. Its draws are vLLM's own, so they do not resume exactly."""

    def __init__(
        self,
        model: CausalLM,
        source: ModelConfig,
        settings: VllmConfig,
        accelerator: Any,
        shared_folder: Path,
        version: Callable[[], int],
    ) -> None:
        """`version` rises whenever the weights change. A server reads adapters from `shared_folder`."""
        if adapter_in(source.model, source.revision):
            raise NlclError("vllm: cannot start from an adapter; merge it first, as nlcl export does")
        self._model, self._version, self._synced = model, version, -1  # a server may hold another run's
        self._adapter_folder = (
            TemporaryDirectory() if source.lora_rank and settings.mode != "server" else None
        )
        if self._adapter_folder and model.device.type == "cuda" and model.dtype == torch.float32:
            raise NlclError("vllm: its kernels for LoRA take no float32; set dtype: bfloat16")
        context = settings.context
        torch.cuda.empty_cache()  # vLLM starts only if its share of the GPU is free
        try:
            if settings.mode == "server":
                (config,) = gather_object(
                    [_server_config(settings.url)] if accelerator.is_main_process else []
                )
                _require_fit_server(config, bool(source.lora_rank))
                context = config["model_config"]["max_model_len"]
            self._engine = _start(model, source, settings, accelerator, shared_folder)
        except ImportError as error:
            raise NlclError(f"vllm: install nlcl with its vllm extra, on Python 3.14 ({error})") from error
        except (OSError, RuntimeError, ValueError) as error:
            raise NlclError(f"vllm: {error}") from error
        model.codec.context_size = min(filter(None, [context, model.codec.context_size]), default=None)
        self._require_same_model()

    def sample(
        self, prompts: Sequence[Text], seeds: Sequence[Seed], count: int, advance: Advance = unwatched
    ) -> list[list[Turn]]:
        codec = self._model.codec
        drawn = self._draw(list(map(codec.encode, prompts)), count)
        advance(len(prompts))
        return [
            [codec.turn(prompt, sample) for sample in group]
            for prompt, group in zip(prompts, batched(drawn, count), strict=True)
        ]

    def _draw(self, contexts: Sequence[list[int]], count: int) -> list[Sample]:
        if self._synced != self._version():
            self._synced = self._version()
            self._send_adapter(self._adapter_folder.name) if self._adapter_folder else self._send_weights()
        # TRL wants each prompt repeated, and in server mode takes every `count`th.
        repeated = [ids for ids in contexts for _ in range(count)]
        if not any(gather_object([len(repeated)])):
            return []
        _, replies, log_probs, *_ = self._engine.generate(repeated, None, count)
        return [
            Sample(context, list(ids), [math.nan if top[0] is None else top[0] for top in ranked])
            for context, ids, ranked in zip(repeated, replies, log_probs, strict=True)
        ]

    def _send_weights(self) -> None:
        self._model.weights_changed()  # frees the trainer's own copy for sampling
        self._engine.sync_weights()

    def _send_adapter(self, folder: str) -> None:
        """TRL sends adapters only to a server. vLLM knows each by its number, so each gets a new one."""
        from vllm.lora.request import LoRARequest

        module, llm, number = self._model.module, self._engine.llm, self._synced + 1
        self._model.weights_changed()
        weights = {name: whole(p).cpu() for name, p in module.named_parameters() if p.requires_grad}
        module.save_pretrained(folder, state_dict=weights, save_embedding_layers=False)
        llm.generate = partial(llm.generate, lora_request=LoRARequest(f"nlcl-{number}", number, folder))

    def _require_same_model(self) -> None:
        """A server with another base model would train this one on its replies, and certify them."""
        drawn = self._draw([PROMPT], TRIAL_REPLIES)
        theirs = torch.tensor([x for sample in drawn for x in sample.log_probs])
        ours = self._model.detached_log_probs(drawn, "current")
        self._model.weights_changed()
        gap = float((theirs - ours).abs().mean()) * min(1, self._model.codec.settings.temperature)
        if not max(gather_object([gap])) <= LARGEST_GAP:
            raise NlclError("vllm: its probabilities are not this model's; serve the same model and revision")


def _server_config(url: str) -> Any:
    from trl.generation.vllm_client import VLLMClient

    return VLLMClient(url, connection_timeout=SECONDS_TO_CONNECT).get_server_info()


def _require_fit_server(config: Any, has_lora: bool) -> None:
    if config["model_config"]["logprobs_mode"] != "processed_logprobs":  # raw ones leave out the temperature
        raise NlclError("vllm: start the server with --logprobs-mode processed_logprobs")
    # Otherwise TRL merges the adapter in bf16, which rounds most of a small update away.
    if has_lora and (not config["lora_config"] or config["parallel_config"]["data_parallel_size"] > 1):
        raise NlclError(f"vllm: for LoRA, start a server without data parallelism, and with {LORA_FLAGS}")


def _start(model: CausalLM, source: ModelConfig, settings: VllmConfig, accelerator: Any, folder: Path) -> Any:
    import vllm
    from trl.generation import vllm_generation

    options: dict[str, Any] = {"revision": source.revision, "dtype": str(model.dtype).removeprefix("torch.")}
    if source.lora_rank:
        options |= {"enable_lora": True, "max_lora_rank": vllm_generation.round_lora_rank(source.lora_rank)}
    decoding = model.codec.settings
    vllm_generation.LLM = partial(vllm.LLM, **options)  # TRL has no other way to pass them
    try:
        return vllm_generation.VLLMGeneration(
            model.module,
            accelerator,
            model.codec.tokenizer,
            mode=settings.mode,
            server_base_url=settings.url,
            server_timeout=SECONDS_TO_CONNECT,
            lora_sync_output_dir=str(folder),
            gpu_memory_utilization=settings.memory_share,
            max_model_length=settings.context,
            max_num_seqs=SAMPLING_ROWS["gpu"],
            temperature=decoding.temperature,
            top_p=decoding.top_p or 1.0,
            top_k=decoding.top_k or 0,
            max_completion_length=decoding.max_new_tokens,
            logprobs=0,  # of the sampled token alone
            generation_kwargs={"stop_token_ids": sorted(model.codec.end_ids)},
        )
    finally:
        vllm_generation.LLM = vllm.LLM
