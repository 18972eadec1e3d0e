"""A stand-in for a CUDA GPU, which runs on torch's CPU build.

Inside `stand_in_gpu()`, "cuda" exists. Its tensors wrap CPU tensors and compute there, but they follow CUDA's rules:
they do not mix with the host's tensors or generators, NumPy cannot read them, and each operation that would make the
host wait is recorded. Python code sees `cuda:0`, and so takes its CUDA branches. Torch's C++ sees `meta`, which needs
no driver. Autocast and streams do nothing, Triton fails, and the device exists only on the thread that made it.
It has CUDA graphs: see `Graph`.
"""

import inspect
import traceback
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, return_and_correct_aliasing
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
        if generator.is_on_device:
            Graph.refuse("making a generator")
        return generator


class Graph:
    """Records the operations of a capture, and replays exactly those on the same memory, with none of their Python.

    As on CUDA, a capture leaves tensors and the generator as they were, its results mean nothing until a replay, and
    numbers from the host are fixed as they were. It refuses waits, copies to or from the host, generators and seeds.
    """

    capturing = None

    def __init__(self):
        self.operations, self.replays = [], 0
        self._before = {}  # For each storage's address, the storage and its bytes, or None if the capture made it.

    @classmethod
    def refuse(cls, what):
        if cls.capturing:
            raise RuntimeError(f"{what} is not permitted when a stream is capturing")

    @contextmanager
    def capture(self, pool=None, stream=None, capture_error_mode="global"):
        self.refuse("another capture")
        Graph.capturing, random_state = self, torch.get_rng_state()
        try:
            yield
        finally:
            Graph.capturing = None
            torch.set_rng_state(random_state)
            with _on_host():
                for storage, content in self._before.values():
                    storage.fill_(255) if content is None else storage.copy_(content)  # NaN, or -1.

    def record(self, func, args, kwargs):
        """Run an operation on the host's tensors, since later ones need its shapes, and note how to undo it."""
        for storage in _storages((args, kwargs)):
            if storage.data_ptr() not in self._before:
                self._before[storage.data_ptr()] = storage, storage.clone()
        result = func(*args, **kwargs)
        for storage in _storages(result):
            self._before.setdefault(storage.data_ptr(), (storage, None))
        if not (func.is_view or torch.Tag.inplace_view in func.tags):
            # `detach` keeps the memory and the shape of now, whatever becomes of the tensor.
            self.operations.append((func, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs, result))))
        return result

    def replay(self):
        self.refuse("a replay")
        self.replays += 1
        with _on_host():
            for func, args, kwargs, result in self.operations:
                for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextmanager
def _on_host():
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


def _storages(tree):
    return [leaf.untyped_storage() for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class Stream:
    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        Graph.refuse("waiting for another stream")

    def is_capturing(self):
        return Graph.capturing is not None


def _manual_seed(seed):
    Graph.refuse("setting a seed")
    torch.default_generator.manual_seed(seed)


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
        if getattr(generator, "is_on_device", False):
            Graph.refuse("drawing from a generator of one's own")
        if generator is not None and getattr(generator, "is_on_device", False) != isinstance(result, OnDevice):
            raise RuntimeError(f"{func.__name__}: expected a generator of the device {result.device}")
        return result


class StandIn(TorchDispatchMode):
    """Runs the device's operations on the CPU.

    Attributes:
        operations: How many have run on the device.
        waits: For each time that the host would have waited, the operation and the line of ours that called it.
        graphs: Each `Graph` that has been made.
    """

    def __init__(self):
        super().__init__()
        self.operations, self.waits, self.graphs = 0, [], []

    def new_graph(self):
        self.graphs.append(Graph())
        return self.graphs[-1]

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
            self.waits.append(f"{func} at {_our_caller()}")
            Graph.refuse(self.waits[-1])
        if Graph.capturing:
            if _crosses(func, args, kwargs):
                Graph.refuse("a copy to or from the host")
            args, kwargs = tree_map_only(torch.Tensor, _fixed_if_on_host, (args, kwargs))

        host_args, host_kwargs = tree_map_only(OnDevice, lambda tensor: tensor.values_on_host, (args, kwargs))
        host_kwargs |= {"device": CPU} if target else {}
        result = (
            Graph.capturing.record(func, host_args, host_kwargs) if Graph.capturing else func(*host_args, **host_kwargs)
        )
        if target == CPU:
            return result
        if torch.Tag.inplace_view in func.tags or "out" in kwargs:  # These may change a shape.
            return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, OnDevice, result))
        given = {id(getattr(tensor, "values_on_host", tensor)): tensor for tensor in tensors}
        return tree_map_only(torch.Tensor, lambda one: given[id(one)] if id(one) in given else OnDevice(one), result)


def _our_caller():
    """The file and line of the innermost call that is neither a library's nor the stand-in's."""
    calls = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(inspect.currentframe()))
    return next(f"{Path(file).name}:{line}" for file, line in calls if "site-packages" not in file and file != __file__)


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


def _fixed_if_on_host(tensor):
    return tensor if isinstance(tensor, OnDevice) else tensor.clone()


def _crosses(func, args, kwargs):
    """Whether this is a copy from the host to the device, or back."""
    if func.overloadpacket is aten._to_copy:
        return "device" in kwargs and _is_device(kwargs["device"]) != isinstance(args[0], OnDevice)
    return func.overloadpacket is aten.copy_ and isinstance(args[0], OnDevice) != isinstance(args[1], OnDevice)


def _waits(func, args, kwargs):
    """Whether the host needs a value or a size from the device, or makes a blocking copy in either direction."""
    if func.overloadpacket in COPIES:
        return _crosses(func, args, kwargs) and not (kwargs.get("non_blocking") or any(args[2:]))
    if func.overloadpacket in INDEXING:
        indices = [index for index in args[1] if index is not None]
        return any(index.dtype == torch.bool or not isinstance(index, OnDevice) for index in indices)
    depends_on_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
    return bool(depends_on_values) and kwargs.get("output_size") is None


def _no_driver(tensor):
    raise RuntimeError("the stand-in has no driver")


@contextmanager
def stand_in_gpu(*, first_use=False):
    """Yields the `StandIn`, for its counts. Unless this is its `first_use`, Triton is known not to work on it."""
    stand_in = StandIn()
    answers = {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "device": lambda device: nullcontext(),
        "device_of": _no_driver,  # Every Triton launch enters it. A real GPU would be handed null pointers.
        "get_device_capability": lambda device=None: (7, 5),  # A card with no bfloat16, as there is no autocast.
        "is_bf16_supported": lambda including_emulation=True: including_emulation,
        "is_current_stream_capturing": Stream().is_capturing,
        "manual_seed": _manual_seed,
        "manual_seed_all": _manual_seed,
        "max_memory_allocated": lambda device=None: 0,
        "Stream": Stream,
        "current_stream": Stream,
        "CUDAGraph": stand_in.new_graph,
        "graph": Graph.capture,
        "graph_pool_handle": object,
        "synchronize": lambda device=None: torch.zeros((), device=CUDA).item(),  # So it counts as a wait.
        "stream": lambda stream: nullcontext(),
        "mem_get_info": lambda device=None: (2**34, 2**34),
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **answers))
        # An optimizer asks this whether it is being captured, and refuses unless it was made for that.
        accelerator = {"current_accelerator": lambda check_available=False: CUDA, "current_stream": Stream}
        stack.enter_context(mock.patch.multiple(torch.accelerator, **accelerator))
        stack.enter_context(mock.patch.object(torch, "Generator", Generator))
        stack.enter_context(mock.patch.object(devices, "_GPU_BACKENDS", {} if first_use else {CUDA: "torch"}))
        stack.enter_context(_Calls())
        yield stack.enter_context(stand_in)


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
