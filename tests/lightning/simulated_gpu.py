"""A second device for machines that have only a CPU.

Its tensors compute on the CPU, but it refuses what CUDA refuses: an operation that mixes devices, and
`.numpy()`. It also records each operation that would make the host wait for a real GPU.

Importing this module registers the device with torch for good, so only a process of its own may do that.
"""

import traceback
from functools import partial

import pytorch_lightning as pl
import torch
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
CPU = torch.device("cpu")

COPIES = {aten.copy_, aten._to_copy, aten._copy_from}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # these take CPU indices
# The host needs a value, or the size of the result depends on one.
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2}
FACTORIES = ["arange", "arange.start", "arange.start_step", "eye", "eye.m", "linspace", "randperm"]

waits = []  # for each wait so far, the innermost line of sloth that caused it


class Backend(_DummyBackendModule):
    """What `torch.gpu` offers. The device draws its random numbers from the CPU's generator."""

    def manual_seed(self, seed):
        torch.default_generator.manual_seed(seed)

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def device(self, device):
        return torch.accelerator.device_index(0)


_setup_privateuseone_for_python_backend("gpu", Backend())
GPU = torch.device("gpu", 0)


class GpuTensor(torch.Tensor):
    """A tensor that claims to be on the device, and keeps its values in a CPU tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        with torch.inference_mode(inner.is_inference()):  # a view of a weight is no inference tensor
            tensor = cls._make_wrapper_subclass(
                cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=GPU
            )
        tensor.inner = inner
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, *args, **(kwargs or {}))

    def __repr__(self):
        return f"GpuTensor({self.inner})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(copy, self.requires_grad)
        return copy

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a tensor on the GPU to NumPy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()


def run(operation, *args, **kwargs):
    """Check an operation as CUDA would, and compute it on the CPU."""
    kind = operation.overloadpacket
    tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
    _check_devices(kind, args, tensors)
    leaves_the_device = kwargs.get("device") == CPU
    if leaves_the_device or _would_wait(kind, args):
        _record_wait()

    results = operation(*tree_map(_unwrap, args), **tree_map(_unwrap, kwargs))
    if leaves_the_device:
        return results
    changed_in_place = {id(_unwrap(tensor)): tensor for tensor in tensors}

    def wrap(value):
        if not isinstance(value, torch.Tensor):
            return value
        if operation._schema.is_mutable and id(value) in changed_in_place:
            return changed_in_place[id(value)]
        return GpuTensor(value)

    return tree_map(wrap, results)


def _unwrap(value):
    if isinstance(value, GpuTensor):
        return value.inner
    return CPU if isinstance(value, torch.device) else value


def _check_devices(kind, args, tensors):
    if kind in COPIES:
        return
    if kind in INDEXING and isinstance(args[0], GpuTensor):
        tensors = [tensor for tensor in args[2:] if isinstance(tensor, torch.Tensor)]
    if any(not isinstance(tensor, GpuTensor) and tensor.ndim > 0 for tensor in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device in {kind}.")


def _would_wait(kind, args):
    if kind is aten.copy_:
        return not isinstance(args[0], GpuTensor)
    if kind is aten.index:
        return any(isinstance(index, GpuTensor) and index.dtype == torch.bool for index in args[1])
    return kind in WAITING


def _record_wait():
    frames = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
    ours = [frame for frame in frames if "/sloth/" in frame.filename and frame.name != "optimizer_step"]
    frame = (ours or frames[4:])[0]
    waits.append(f"{frame.filename}:{frame.lineno}")


_fallback = torch.library.Library("_", "IMPL")
_fallback.fallback(run, "PrivateUse1")
_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl("_copy_from", lambda source, target, *_: run(aten.copy_.default, target, source), "PrivateUse1")
for _name in FACTORIES:  # torch would make these by resizing an empty tensor, which a wrapper cannot follow
    _packet, _, _overload = _name.partition(".")
    _kernels.impl(_name, partial(run, getattr(getattr(aten, _packet), _overload or "default")), "PrivateUse1")


class GpuAccelerator(pl.accelerators.CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer_arguments():
    """Return the arguments that put a Lightning Trainer on the device."""
    return {"strategy": SingleDeviceStrategy(GPU, GpuAccelerator()), "accelerator": "auto"}
