"""vLLM's engine needs a GPU, so transformers stands in for it, underneath TRL's real classes.

Where vLLM is installed, its own classes also check the engine's arguments, each request and each adapter.
"""

import json
import os
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from inspect import signature
from types import ModuleType, SimpleNamespace

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

IS_INSTALLED = find_spec("vllm") is not None
if IS_INSTALLED:
    os.environ["VLLM_TARGET_DEVICE"] = "cpu"
    import vllm
    from vllm.entrypoints.openai.completion.protocol import CompletionRequest
    from vllm.lora.lora_model import LoRAModel
    from vllm.lora.peft_helper import PEFTHelper

    REAL_LLM = vllm.LLM
    type(vllm.platforms.current_platform).check_and_update_config = lambda *_: None  # it wants CPU kernels
PROJECTIONS = {f"{name}_proj" for name in "q k v o gate up down".split()}


class Engine:
    def __init__(self, folder):
        self.folder, self.models, self.calls = folder, {}, []
        self.models[None] = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def load_adapter(self, name, path):
        if IS_INSTALLED:
            helper = PEFTHelper.from_local_dir(path, None)
            assert LoRAModel.from_local_checkpoint(
                path, PROJECTIONS, helper, lora_model_id=1, device="cpu"
            ).loras
        base = AutoModelForCausalLM.from_pretrained(self.folder, dtype=torch.float32)
        self.models[name] = PeftModel.from_pretrained(base, path, torch_device="cpu")

    def replies(self, adapter, prompt, settings):
        """The tokens and log-probabilities of each."""
        self.calls.append(adapter)
        output = self.models[adapter].generate(
            input_ids=torch.tensor([prompt] * settings.n),
            do_sample=True,
            temperature=settings.temperature,
            top_k=settings.top_k,
            top_p=settings.top_p,
            max_new_tokens=settings.max_tokens,
            eos_token_id=settings.stop_token_ids,
            output_scores=True,
            return_dict_in_generate=True,
        )
        for row, ids in enumerate(output.sequences[:, len(prompt) :].tolist()):
            end = next((at + 1 for at, token in enumerate(ids) if token in settings.stop_token_ids), None)
            scores = zip(output.scores, ids[:end], strict=False)
            yield ids[:end], [float(logits[row].log_softmax(0)[token]) for logits, token in scores]


class LLM(Engine):
    """The colocated engine."""

    started = []

    def __init__(self, **options):
        if IS_INSTALLED:
            signature(REAL_LLM).bind(**options)
            vllm.EngineArgs(**options).create_engine_config()
        super().__init__(options["model"])
        self.options, self.reset_prefix_cache = options, list
        worker = SimpleNamespace(model_runner=self)
        self.llm_engine = SimpleNamespace(
            model_executor=SimpleNamespace(driver_worker=worker), reset_encoder_cache=list
        )
        LLM.started.append(self)

    def reload_weights(self, weights_iterator, is_checkpoint_format):
        assert not self.models[None].load_state_dict(dict(weights_iterator), strict=False).unexpected_keys

    def generate(self, prompts, sampling_params, use_tqdm, lora_request=None):
        number = lora_request and lora_request.lora_int_id
        if number not in self.models:  # as in vLLM, a known number is not read again
            assert self.options["enable_lora"]
            self.load_adapter(number, lora_request.lora_path)
        outputs = []
        for prompt in (row["prompt_token_ids"] for row in prompts):
            ((ids, log_probs),) = self.replies(number, prompt, sampling_params)
            ranked = [{i: SimpleNamespace(logprob=x, rank=1)} for i, x in zip(ids, log_probs, strict=True)]
            reply = SimpleNamespace(token_ids=ids, logprobs=ranked)
            outputs.append(SimpleNamespace(prompt_token_ids=prompt, outputs=[reply]))
        return outputs


def install(patch):
    from trl.generation import vllm_client, vllm_generation

    if not IS_INSTALLED:
        for name in ("vllm", "vllm.lora", "vllm.lora.request"):
            patch.setitem(sys.modules, name, ModuleType(name))
        sys.modules["vllm.lora.request"].LoRARequest = lambda name, number, path: SimpleNamespace(
            lora_int_id=number, lora_path=path
        )
        patch.setattr(vllm_generation, "SamplingParams", SimpleNamespace, raising=False)
        for module in (vllm_client, vllm_generation):
            patch.setattr(module, "is_vllm_available", lambda min_version="0": min_version <= "0.35.0")
    for module in (sys.modules["vllm"], vllm_generation):
        patch.setattr(module, "LLM", LLM, raising=False)
    patch.setattr(os, "environ", os.environ.copy())  # TRL sets the variables of a launcher


@contextmanager
def serving(folder, **changes):
    """Yields the engine, and its address on loopback."""
    engine = Engine(folder)
    config = {
        "model_config": {"logprobs_mode": "processed_logprobs", "quantization": None, "max_model_len": 128},
        "lora_config": {"max_lora_rank": 8, "max_loras": 2},
        "parallel_config": {"data_parallel_size": 1},
    }

    def complete(body):
        request = CompletionRequest(**body) if IS_INSTALLED else SimpleNamespace(**body)
        adapter = None if request.model == "base" else request.model
        for prompt in request.prompt:
            for ids, log_probs in engine.replies(adapter, prompt, request):
                tokens = [f"token_id:{token}" for token in ids]
                listed = {"tokens": tokens, "token_logprobs": log_probs, "top_logprobs": [None] * len(ids)}
                yield {"prompt_token_ids": prompt, "token_ids": ids, "logprobs": listed}

    routes = {
        "/health": lambda _: {},
        "/v1/models": lambda _: {"data": [{"id": "base"}]},
        "/server_info": lambda _: {"vllm_config": config | changes},
        "/v1/load_lora_adapter": lambda body: engine.load_adapter(body["lora_name"], body["lora_path"]),
        "/v1/unload_lora_adapter": lambda body: bool(engine.models.pop(body["lora_name"], None)),
        "/v1/completions": lambda body: {"choices": list(complete(body))},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            reply = json.dumps(routes[self.path.partition("?")[0]](body))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(reply.encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield engine, f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
