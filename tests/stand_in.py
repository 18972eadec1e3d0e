"""A stand-in for a CUDA GPU, which runs on torch's CPU build.

Inside `stand_in_gpu()`, "cuda" exists. Its tensors wrap CPU tensors and compute there, but they follow CUDA's rules:
they do not mix with the host's tensors or generators, NumPy cannot read them, and each operation that would make the
host wait is recorded. Python code sees `cuda:0`, and so takes its CUDA branches. Torch's C++ sees `meta`, which needs
no driver. Autocast and streams do nothing, Triton fails, and the device exists only on the thread that made it.
"""

import traceback
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from pcprep.kernels import devices

aten = torch.ops.aten
CUDA, META, CPU = torch.device("cuda:0"), torch.device("meta"), torch.device("cpu")
COPIES = (aten._to_copy, aten.copy_)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)

OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Please update it.")
OLD_CARD = RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor debugging, ...")


class OnDevice(torch.Tensor):
    device, is_cuda, is_cpu, is_meta = CUDA, True, False, False
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=META, **layout)
        tensor.values_on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError(f"{func} was called outside `stand_in_gpu`, or on another thread")

    def __repr__(self):
        return f"OnDevice({self.values_on_host})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.detach().cpu().numpy()


class Generator(torch.Generator):
    """Draws on the CPU, and remembers the device that it was made for."""

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.is_on_device = _is_device(device)
        return generator


class _Calls(TorchFunctionMode):
    """Turns "cuda" into `meta` on its way to C++, and checks generators, which lose their class there."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.cuda:
            return args[0].to(META, non_blocking=kwargs.get("non_blocking", False))
        if func is torch.Tensor.pin_memory:
            return args[0].clone()
        if func is torch.Tensor.to:
            args = [META if _is_device(value) else value for value in args]
        if func is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            func, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, "device": META} | kwargs
        if _is_device(kwargs.get("device")):
            if func in (torch.tensor, torch.as_tensor):  # For `meta`, these would drop their data.
                return func(*args, **kwargs | {"device": None}).to(META)
            kwargs["device"] = META
        result = func(*args, **kwargs)
        generator = kwargs.get("generator")
        if generator is not None and getattr(generator, "is_on_device", False) != isinstance(result, OnDevice):
            raise RuntimeError(f"{func.__name__}: expected a generator of the device {result.device}")
        return result


class StandIn(TorchDispatchMode):
    """Runs the device's operations on the CPU.

    Attributes:
        operations: How many have run on the device.
        waits: For each time that the host would have waited, the operation and the line of ours that called it.
    """

    def __init__(self):
        super().__init__()
        self.operations, self.waits = 0, []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        target = kwargs.get("device")
        if not (_is_device(target) or any(isinstance(tensor, OnDevice) for tensor in tensors)):
            return func(*args, **kwargs)
        if func.namespace not in ("aten", "prim") or func.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):
            with self, _Calls():  # Run the body that CUDA would get, and see the operations inside it.
                return func.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *args, **kwargs)

        _refuse_mixing(func, args, tensors)
        self.operations += 1
        if _waits(func, args, kwargs):
            ours = [frame for frame in traceback.extract_stack() if "site-packages" not in frame.filename]
            caller = next(frame for frame in reversed(ours) if frame.filename != __file__)
            self.waits.append(f"{func} at {Path(caller.filename).name}:{caller.lineno}")

        host_args, host_kwargs = tree_map_only(OnDevice, lambda tensor: tensor.values_on_host, (args, kwargs))
        result = func(*host_args, **host_kwargs | ({"device": CPU} if target else {}))
        if target == CPU:
            return result
        if torch.Tag.inplace_view in func.tags or "out" in kwargs:  # These may change a shape.
            return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, OnDevice, result))
        given = {id(getattr(tensor, "values_on_host", tensor)): tensor for tensor in tensors}
        return tree_map_only(torch.Tensor, lambda one: given[id(one)] if id(one) in given else OnDevice(one), result)


def _is_device(value):
    return isinstance(value, str | torch.device) and str(value).startswith(("cuda", "meta"))


def _refuse_mixing(func, args, tensors):
    """CUDA takes from the host only copies, indices, and scalars that are not written to."""
    if func.overloadpacket in COPIES:
        return
    if func.overloadpacket in INDEXING and isinstance(args[0], OnDevice):
        tensors = [tensor for tensor in tensors if not any(tensor is index for index in args[1])]
    written = args[0] if func.overloadpacket.__name__.endswith("_") else None
    if any(not isinstance(tensor, OnDevice) and (tensor.ndim or tensor is written) for tensor in tensors):
        raise RuntimeError(f"{func}: expected all tensors to be on the same device, but found cuda:0 and cpu")


def _waits(func, args, kwargs):
    """Whether the host needs a value or a size from the device, or makes a blocking copy in either direction."""
    if func.overloadpacket is aten._to_copy:
        crosses = "device" in kwargs and _is_device(kwargs["device"]) != isinstance(args[0], OnDevice)
        return crosses and not kwargs.get("non_blocking")
    if func.overloadpacket is aten.copy_:
        return isinstance(args[0], OnDevice) != isinstance(args[1], OnDevice) and not any(args[2:])
    if func.overloadpacket in INDEXING:
        indices = [index for index in args[1] if index is not None]
        return any(index.dtype == torch.bool or not isinstance(index, OnDevice) for index in indices)
    depends_on_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
    return bool(depends_on_values) and kwargs.get("output_size") is None


@contextmanager
def stand_in_gpu(*, first_use=False):
    """Yields the `StandIn`, for its counts. Unless this is its `first_use`, Triton is known not to work on it."""
    answers = {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "device": lambda device: nullcontext(),
        "get_device_capability": lambda device=None: (7, 5),  # A card with no bfloat16, as there is no autocast.
        "is_bf16_supported": lambda including_emulation=True: including_emulation,
        "is_current_stream_capturing": lambda: False,
        "manual_seed": torch.default_generator.manual_seed,
        "max_memory_allocated": lambda device=None: 0,
        "Stream": lambda device: None,
        "stream": lambda stream: nullcontext(),
        "mem_get_info": lambda device=None: (2**34, 2**34),
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **answers))
        stack.enter_context(mock.patch.object(torch, "Generator", Generator))
        stack.enter_context(mock.patch.object(devices, "_GPU_BACKENDS", {} if first_use else {CUDA: "torch"}))
        stack.enter_context(_Calls())
        yield stack.enter_context(StandIn())


def break_gpu(monkeypatch, error):
    """Makes torch count one GPU, and raise `error` at any attempt to use it."""
    real_ones = torch.ones

    def ones(*size, **options):
        if _is_device(options.get("device")):
            raise error
        return real_ones(*size, **options)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: error is not OLD_DRIVER)
    monkeypatch.setattr(torch, "ones", ones)
