"""A stand-in for a CUDA device, which computes on the CPU and refuses what CUDA refuses.

A tensor is on the device if its storage is marked. So values are real, unlike those of fake or meta tensors,
and a module's parameters keep their identity when it moves.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

GPU, UUID = torch.device("cuda:0"), "01234567-89ab-cdef-0123-456789abcdef"
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_WAITING = {"_local_scalar_dense", "equal", "is_nonzero", "nonzero"}  # whose results the CPU must wait for
_PRODUCTS = {"mm", "bmm", "addmm", "mv", "dot"}


def _storage(x):
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return (x._values() if x.is_sparse else x).untyped_storage()


def is_on_gpu(x):
    return getattr(_storage(x), "is_on_gpu", False)


def _place(tree, on_gpu):
    for x in _tensors(tree):
        _storage(x).is_on_gpu = on_gpu
    return tree


def _tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor)]


def _is_device(x):
    return isinstance(x, torch.device) or (isinstance(x, str) and x.startswith(("cpu", "cuda")))


class _Devices(TorchFunctionMode):
    """Answers which device a tensor is on, and moves and makes tensors."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if function == Tensor.device.__get__ and is_on_gpu(args[0]):
            return GPU
        if name in ("numpy", "__array__") and is_on_gpu(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "__deepcopy__":
            return _place(function(*args, **kwargs), is_on_gpu(args[0]))
        if (on_gpu := self._destination(name, args, kwargs)) is None:
            return function(*args, **kwargs)
        generator = kwargs.get("generator")
        if on_gpu and generator is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        args, kwargs = tree_map(lambda x: "cpu" if _is_device(x) else x, (args, kwargs))
        result = function(*args, **kwargs)
        if is_on_gpu(result) == on_gpu:
            return result
        if torch.cuda.is_current_stream_capturing() and (
            name in ("tensor", "as_tensor") or _tensors(args[:1])
        ):
            raise RuntimeError(f"{name}: operation not permitted when stream is capturing")
        is_view = any(result.untyped_storage() is x.untyped_storage() for x in _tensors(args))
        return _Move.apply(result, on_gpu) if is_view or result.grad_fn else _place(result, on_gpu)

    def _destination(self, name, args, kwargs):
        """Whether a call puts its result on the GPU, or None if it names no device."""
        if name == "cpu":
            return False
        if name in ("to", "type_as") and len(args) > 1 and isinstance(args[1], Tensor):
            return is_on_gpu(args[1])
        device = args[1] if name == "to" and len(args) > 1 else kwargs.get("device")
        return torch.device(device).type == "cuda" if _is_device(device) else None


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(context, x, on_gpu):
        context.on_gpu = on_gpu
        return _place(x.clone(), on_gpu)

    @staticmethod
    def backward(context, gradient):
        return _place(gradient.clone(), not context.on_gpu), None


class _Operators(TorchDispatchMode):
    """Keeps an operator's results on its operands' device, and refuses operands on two devices."""

    def __init__(self, noise):
        super().__init__()
        self.noise, self.count = noise, 0
        self._random = torch.Generator().manual_seed(0)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, operands = operator.overloadpacket.__name__, _tensors((args, kwargs))
        if not operands and torch._C._current_autograd_node():
            result = operator(*args, **kwargs or {})
            result.untyped_storage().suits_both = True  # autograd's own zeros, whose device cannot be seen
            return result
        if name == "copy_" or not any(map(is_on_gpu, operands)):
            return operator(*args, **kwargs or {})
        on_cpu = [x for x in operands if not (is_on_gpu(x) or hasattr(_storage(x), "suits_both"))]
        if torch.cuda.is_current_stream_capturing() and (name in _WAITING or any(x.ndim for x in on_cpu)):
            raise RuntimeError(f"{operator}: operation not permitted when stream is capturing")
        if name in _INDEXING:  # indices may be on the CPU, and so may a single value to put
            on_cpu = [x for x in on_cpu if x is args[0] or (x.ndim and x is args[-1])]
        elif torch.Tag.pointwise in operator.tags or "foreach" in name or "fill" in name:
            on_cpu = [x for x in on_cpu if x.ndim or (name.endswith("_") and x is args[0])]
        if on_cpu:
            raise RuntimeError(f"Expected all tensors to be on the same device in {operator}")
        if name in _PRODUCTS and not operands[0].is_floating_point():
            raise RuntimeError(f'"{name}_cuda" not implemented for {operands[0].dtype}')
        result = operator(*args, **kwargs or {})
        if name in _PRODUCTS:
            errors = (
                self.noise * torch.finfo(result.dtype).eps * torch.randn(result.shape, generator=self._random)
            )
            result += result * errors * (result % 2**-16 != 0)  # sums in fixed point are exact
        self.count += 1
        return _place(result, True)


@contextmanager
def _capture(*_, **__):
    with mock.patch("torch.cuda.is_current_stream_capturing", return_value=True):
        yield


@contextmanager
def simulated_gpu(noise=1.0):
    """Within the block there is one GPU, whose matrix products are off by about `noise` last bits.

    Calls of `torch.cuda` must match their signatures. A captured graph is checked, but replays nothing.
    """
    answers = {
        "device_count": {"return_value": 1},
        "get_device_properties": {"return_value": SimpleNamespace(name="Simulated GPU", uuid=UUID)},
        "graph": {"side_effect": _capture},
    }
    silent = "CUDAGraph", "Stream", "current_stream", "empty_cache", "set_device", "stream", "synchronize"
    with ExitStack() as stack:
        for name in (*answers, *silent):
            stack.enter_context(mock.patch(f"torch.cuda.{name}", autospec=True, **answers.get(name, {})))
        stack.enter_context(mock.patch("torch.cuda.is_current_stream_capturing", bool))
        stack.enter_context(_Devices())
        yield stack.enter_context(_Operators(noise))
