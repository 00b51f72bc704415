"""A second device for machines without a GPU, which computes on the CPU but refuses what CUDA refuses.

As a pytest plug-in, `-p simulated_device`, it puts every model on that device. torch cannot forget
a device once it knows one, so this needs a process of its own.
"""

import os

import torch
from torch.utils._pytree import tree_flatten, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "simulated"
aten = torch.ops.aten
TRANSFERS = {aten.copy_, aten._to_copy, aten._has_compatible_shallow_copy_type}
TAKE_CPU_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def empty_cache(self):
        pass


_setup_privateuseone_for_python_backend(NAME, Backend())
DEVICE = torch.device(NAME, 0)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, value):
        with torch.inference_mode(value.is_inference()):
            shape = (value.shape, value.stride(), value.storage_offset())
            tensor = torch.Tensor._make_wrapper_subclass(cls, *shape, dtype=value.dtype, device=DEVICE)
        tensor.value = value
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return _run(operation, arguments, options or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.value = other.value

    def __repr__(self):
        return f"{self.value!r} on {DEVICE}"

    def tolist(self):
        return self.value.tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy. Use Tensor.cpu() first")
        return self.value.numpy()

    def data_ptr(self):
        return self.value.data_ptr()

    def untyped_storage(self):
        return self.value.untyped_storage()

    def __deepcopy__(self, memo):
        copied = self.detach().clone()
        return (
            torch.nn.Parameter(copied, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copied
        )


def _require_one_device(operation, arguments, options):
    checked = arguments
    if operation.overloadpacket in TAKE_CPU_INDICES and isinstance(arguments[0], OnDevice):
        checked = arguments[2:]
    for x in tree_flatten((checked, options))[0]:
        if isinstance(x, torch.Generator) and x.device.type != NAME:
            raise RuntimeError(f"Expected a '{NAME}' device type for generator but found '{x.device}'")
        if isinstance(x, torch.Tensor) and not isinstance(x, OnDevice) and x.dim():
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")


def _run(operation, arguments, options):
    if operation.overloadpacket is aten.to:  # which arrives whole in inference mode
        return operation.decompose(*arguments, **options)
    given = {id(x.value): x for x in tree_flatten((arguments, options))[0] if isinstance(x, OnDevice)}
    stays = options["device"].type == NAME if options.get("device") else bool(given)
    if operation.overloadpacket not in TRANSFERS and not operation.name().startswith("aten::new_"):
        _require_one_device(operation, arguments, options)
    plain, plain_options = tree_map(lambda x: x.value if isinstance(x, OnDevice) else x, (arguments, options))
    if options.get("device") and stays:
        plain_options["device"] = torch.device("cpu")
    result = operation(*plain, **plain_options)
    if not operation._schema.is_mutable:
        return tree_map(lambda x: OnDevice(x) if stays and isinstance(x, torch.Tensor) else x, result)
    for tensor in given.values():
        if (tensor.shape, tensor.stride()) != (tensor.value.shape, tensor.value.stride()):
            tensor.data = OnDevice(tensor.value)
    return tree_map(lambda x: given.get(id(x), x), result)


def _kernel(operation, *arguments, **options):
    """For operations that have no tensor on the device yet, such as `zeros`."""
    return _run(operation, arguments, options)


def _linear_in_bf16(*tensors):
    with torch.autocast(NAME, enabled=False):
        return torch.nn.functional.linear(*(x if x is None else x.bfloat16() for x in tensors))


_operators = torch.library.Library("aten", "IMPL")
_operators.impl("linear", _linear_in_bf16, "AutocastPrivateUse1")
_library = torch.library.Library("_", "IMPL")
_library.fallback(_kernel, "PrivateUse1")
_library.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor() then fills on the CPU, and moves the result
torch.__future__.set_swap_module_params_on_conversion(True)  # so that tied weights stay tied
os.environ["ACCELERATE_TORCH_DEVICE"] = str(DEVICE)
