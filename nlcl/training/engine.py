"""Adam under one process, DDP, FSDP2 or DeepSpeed, with its state readable and writable as whole tensors."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import fsdp2_prepare_model
from safetensors import safe_open
from torch import Tensor
from torch.distributed.fsdp import MixedPrecisionPolicy
from torch.distributed.tensor import DTensor, distribute_tensor

from nlcl.config.sections import UpdateConfig
from nlcl.core.episodes import Sample
from nlcl.core.interfaces import Policy
from nlcl.errors import NlclError
from nlcl.models.sharding import place_buffers, place_weights, stream_safetensors, whole
from nlcl.rollouts.processes import Processes

BETAS, EPSILON = (0.9, 0.99), 1e-8
WEIGHTS, MOMENTS = "weights", ("exp_avg", "exp_avg_sq")
FOR_WEIGHTS = "use LoRA (lora_rank) or quantize: 4bit, or shard the model and sample with vllm.mode: server"


class Engine:
    """Every process must make the same calls in the same order."""

    def __init__(self, processes: Processes, policy: Policy, settings: UpdateConfig) -> None:
        self.processes, self.policy = processes, policy
        self._accelerator, self._max_grad_norm = processes.accelerator, settings.max_grad_norm
        self.updates = 0  # since Adam began
        self.version = 0  # rises whenever the weights change
        self._shapes = {name: p.shape for name, p in policy.module.named_parameters() if p.requires_grad}
        self._place(policy.module)
        place_buffers(policy.module, policy.device)
        # As in transformers, biases and norms do not decay.
        self._decay = {
            name: settings.weight_decay * (len(shape) > 1 or len(self._shapes) == 1)
            for name, shape in self._shapes.items()
        }
        named = dict(policy.module.named_parameters())
        groups = [
            {"params": [named[name] for name, x in self._decay.items() if x == decay], "weight_decay": decay}
            for decay in dict.fromkeys(self._decay.values())
        ]
        optimizer = torch.optim.AdamW(groups, betas=BETAS, eps=EPSILON, fused=True)
        self.wrapped, self._optimizer = self._accelerator.prepare(policy.module, optimizer)
        policy.module.eval()
        self._parameters = {name: p for name, p in policy.module.named_parameters() if p.requires_grad}

    def log_probs(self, samples: Sequence[Sample]) -> Tensor:
        return self.policy.log_probs(samples, self.wrapped)

    def accumulating(self, last: bool) -> Any:
        """Surrounds one micro-batch's forward and backward pass."""
        # Only DDP can put off its exchange for free; FSDP would have to keep whole gradients.
        is_ddp = isinstance(self.wrapped, torch.nn.parallel.DistributedDataParallel)
        return self.wrapped.no_sync() if is_ddp and not last else nullcontext()

    def backward(self, loss: Tensor, last: bool) -> None:
        """Gradients add up over micro-batches and processes."""
        self._accelerator.backward(loss * self._accelerator.num_processes)

    def step(self, learning_rate: float) -> float:
        """Gives the gradient's norm before clipping."""
        norm = self._accelerator.clip_grad_norm_(self._parameters.values(), self._max_grad_norm)
        self._set_learning_rate(learning_rate)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return self._stepped(float(whole(norm)))

    def take_back(self, learning_rate: float) -> None:
        """Undoes that much of the last step. Adam's moments say what it was, so no old weights are kept."""
        first, second = (1 - beta**self.updates for beta in BETAS)
        for name, parameter in self._parameters.items():
            weight, mean, square = (self._read(parameter, kind) for kind in (WEIGHTS, *MOMENTS))
            direction = mean / first / ((square / second).sqrt() + EPSILON) + self._decay[name] * weight
            self._write(parameter, WEIGHTS, weight + learning_rate * direction)
        self._changed()

    def move(self, changes: Mapping[str, Tensor]) -> None:
        """An update that is not Adam's."""
        for name, change in changes.items():
            weight = self._read(self._parameters[name], WEIGHTS)
            self._write(self._parameters[name], WEIGHTS, weight + change.to(weight))
        self._stepped(0.0)

    def write(self, kind: str, file: Path) -> None:
        """The trained weights or one of the moments, a tensor at a time. The first process writes."""
        values = (self._read(self._parameters[name], kind) for name in self._shapes)
        if self.processes.is_first:
            stream_safetensors(file, self._shapes, values)
        for _ in values:  # the others take part in gathering
            pass

    def restore(self, folder: Path, updates: int) -> None:
        """From a checkpoint's files."""
        self.backward(0 * self.log_probs([self.policy.idle]).sum(), last=True)
        self.step(0.0)  # an empty step makes every engine allocate Adam's moments
        for kind in (WEIGHTS, *MOMENTS):
            with safe_open(folder / f"{kind}.safetensors", "pt") as stored:
                for name, parameter in self._parameters.items():
                    self._write(parameter, kind, stored.get_tensor(name))
        self._set_updates(updates)

    def forget_moments(self) -> None:
        """Starts Adam afresh, for a new objective."""
        for parameter, kind in product(self._parameters.values(), MOMENTS):
            self._write(parameter, kind, torch.zeros_like(self._read(parameter, kind)))
        self._set_updates(0)

    def _place(self, module: Any) -> None:
        """The weights arrive mapped from their files, where they take no memory until they are cast."""
        place_weights(module.parameters(), self.policy.device, self.policy.dtype)

    def _changed(self) -> None:
        self.version += 1
        self.policy.weights_changed()

    def _set_updates(self, updates: int) -> None:
        for state in self._optimizer.state.values():
            state["step"].fill_(updates)
        self.updates = updates
        self._changed()

    def _set_learning_rate(self, learning_rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate

    def _stepped(self, norm: float) -> float:
        if not math.isfinite(norm):
            raise NlclError("the gradient is not finite; the last checkpoint is intact. Lower learning_rate")
        self.updates += 1
        self._changed()
        return norm

    def _local(self, parameter: Any, kind: str) -> Any:
        return parameter if kind == WEIGHTS else self._optimizer.state[parameter].get(kind)

    def _read(self, parameter: Any, kind: str) -> Tensor:
        local = self._local(parameter, kind)  # a weight that no gradient reaches has no moments
        return whole(torch.zeros_like(parameter) if local is None else local)

    @torch.no_grad()
    def _write(self, parameter: Any, kind: str, value: Tensor) -> None:
        local = self._local(parameter, kind)
        if isinstance(local, DTensor):
            value = distribute_tensor(value, local.device_mesh, local.placements, src_data_rank=None)
        if local is not None:
            local.copy_(value)


class FsdpEngine(Engine):
    def _place(self, module: Any) -> None:
        """Only the shards are cast."""
        plugin = self._accelerator.state.fsdp_plugin
        plugin.cpu_ram_efficient_loading = False  # under which the first process would hold every weight
        plugin.mixed_precision_policy = MixedPrecisionPolicy(self.policy.dtype, reduce_dtype=torch.float32)
        fsdp2_prepare_model(self._accelerator, module)
        for parameter in module.parameters():
            place_weights([parameter], parameter.device, self.policy.dtype)


class DeepSpeedEngine(Engine):
    """DeepSpeed clips and steps by itself, and keeps fp32 weights and moments in flat shards."""

    def _place(self, module: Any) -> None:
        from deepspeed import zero

        config = self._accelerator.state.deepspeed_plugin.deepspeed_config
        config.update(
            bf16={"enabled": self.policy.dtype == torch.bfloat16},
            fp16={"enabled": False},
            gradient_clipping=self._max_grad_norm,
            gradient_accumulation_steps=1,
            train_micro_batch_size_per_gpu=1,
            train_batch_size=self.processes.count,
            zero_force_ds_cpu_optimizer=False,  # torch's fused Adam needs no compiler
        )
        for parameter in module.parameters():  # each is sharded before the next is cast
            if parameter.is_floating_point():  # 4-bit weights are packed in bytes
                parameter.data = parameter.data.to(self.policy.device, self.policy.dtype)
            if self.processes.launch.shards_weights:
                zero.Init(torch.nn.ParameterList([parameter]), config_dict_or_path=config)

    def backward(self, loss: Tensor, last: bool) -> None:
        self.wrapped.set_gradient_accumulation_boundary(last)
        self.wrapped.backward(loss * self._accelerator.num_processes)
        if not last:
            self.wrapped.step()  # counts the micro-batch

    def step(self, learning_rate: float) -> float:
        self._set_learning_rate(learning_rate)
        self.wrapped.step()
        return self._stepped(float(self.wrapped.get_global_grad_norm()))

    def _read(self, parameter: Any, kind: str) -> Tensor:
        from deepspeed import utils

        value: Tensor
        if kind == WEIGHTS:
            value = utils.safe_get_full_fp32_param(parameter)
        else:
            value = utils.safe_get_full_optimizer_state(parameter, kind)
        return value.detach().clone()

    @torch.no_grad()
    def _write(self, parameter: Any, kind: str, value: Tensor) -> None:
        from deepspeed import utils, zero

        value = value.to(self.policy.device)
        if kind != WEIGHTS:
            utils.safe_set_full_optimizer_state(parameter, value, kind)
            return
        utils.safe_set_full_fp32_param(parameter, value)
        with zero.GatheredParameters([parameter], modifier_rank=0):  # the copy that computes
            parameter.copy_(value)


def start_engine(processes: Processes, policy: Policy, settings: UpdateConfig) -> Engine:
    kind = {"ddp": Engine, "fsdp2": FsdpEngine, "zero": DeepSpeedEngine}[processes.launch.engine]
    return kind(processes, policy, settings)
