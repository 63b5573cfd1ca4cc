"""A GPU that is simulated on the CPU's tensors.

A tensor is on the device if its storage is marked. Each call from Python is checked for what a real device
refuses, and each op under such a call is looked up in torch's table of kernels. It shows nothing of a real
device's speed, memory or rounding.
"""

import re
import threading
import traceback
import weakref
from contextlib import contextmanager, nullcontext

import pytest
import torch
import torch._dynamo  # It reads torch's own functions once, and must not meet their stand-ins.
from devices.kernels import kernels
from torch import Tensor
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CPU, COMPOSITE = torch.device("cpu"), torch.DispatchKey.CompositeImplicitAutograd
# These take tensors of two devices, and give their result where the first one is.
MIXING = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "tensor_split", "_pack_padded_sequence"}
INDEXING = {"__getitem__", "__setitem__"}
# torch picks these for the CPU's tensors, and others on a GPU.
FOR_THE_CPU = re.compile(r"mkldnn|_for_cpu|_slow_conv|slow_conv|_nnpack")
RECURRENT = {"lstm", "gru", "rnn_tanh"}


class DeviceFault(AssertionError):
    """What would fail on the real device, or give other numbers."""


def tensors(value):
    return [each for each in tree_leaves(value) if isinstance(each, Tensor)]


class Simulation:
    """The marks and the faults of one device. `most_bytes` is the largest tensor that a call may give."""

    def __init__(self, kind):
        self.kind, self.device = kind, torch.device(kind, 0)
        self.marked, self.faults, self.ops = weakref.WeakSet(), [], set()
        self.most_bytes, self.local = None, threading.local()

    def storage(self, tensor):
        with torch._C._DisableTorchDispatch():
            return (tensor.detach()._values() if tensor.is_sparse else tensor).untyped_storage()

    def holds(self, tensor):
        return self.storage(tensor) in self.marked

    def fault(self, problem):
        """Faults are kept for the end, since the code under test may catch an error."""
        frames = [each for each in traceback.extract_stack()[:-2] if "/torch/" not in each.filename]
        place = next(each for each in reversed(frames) if each.filename != __file__)
        self.faults.append(f"{problem}, at {place.filename}:{place.lineno}")

    def placed(self, result, on_device):
        for each in tensors(result) if on_device else ():
            self.marked.add(self.storage(each))
            if self.kind == "mps" and each.dtype == torch.float64:
                self.fault("float64 on MPS")
            if self.most_bytes and each.is_floating_point() and each.numel() * 4 > self.most_bytes:
                raise torch.OutOfMemoryError("CUDA out of memory.")
        return result

    def moved(self, tensor, on_device, dtype=None, copy=False):
        """Another device means another storage."""
        result = tensor.to(dtype or tensor.dtype, copy=copy or self.holds(tensor) != on_device)
        return self.placed(result, on_device)

    def call(self, func, args, kwargs):
        name, given = getattr(func, "__name__", ""), tensors((args, kwargs))
        if torch.compiler.is_compiling() or not all(type(each) in (Tensor, Parameter) for each in given):
            return func(*args, **kwargs)  # An export is tracing, on tensors that have no storage.
        held = [self.holds(each) for each in given]
        if name == "__get__" and held[0]:
            match func.__self__.__name__:
                case "device":
                    return self.device
                case "is_cpu" | "is_cuda" | "is_mps" as asked:
                    return asked == f"is_{self.kind}"
        if name in ("cpu", "cuda"):
            return self.moved(args[0], name == "cuda")
        if name == "type_as":
            return self.moved(args[0], held[1], args[1].dtype)
        if name == "to":
            copy = kwargs.pop("copy", False)
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **kwargs)
            there = held[-1] if device is None or len(held) > 1 else device.type == self.kind
            return self.moved(args[0], there, dtype, copy)
        there = (
            any(held) if kwargs.get("device") is None else torch.device(kwargs["device"]).type == self.kind
        )
        if there and kwargs.get("generator") is not None:  # None can be made on the simulated device.
            self.fault(f"{name} with the CPU's generator")
        if name != "_parse_to" and kwargs.get("device") is not None:
            result = func(*args, **kwargs | ({"device": CPU} if there else {}))
            shares = given and name in ("as_tensor", "asarray")
            return self.moved(result, there) if shares else self.placed(result, there)
        if not any(held):
            return func(*args, **kwargs)
        self.check(name, args, given, held)
        self.local.is_on_device = True
        try:
            result = func(*args, **kwargs)
        finally:
            self.local.is_on_device = False
        return self.placed(result, held[0] or name not in MIXING | INDEXING)

    def check(self, name, args, given, held):
        if name in ("numpy", "__array__"):
            self.fault("numpy() of a tensor on the device")
        # A number on the CPU goes with any tensor, and so do the indexes into one.
        strays = [each for each, own in zip(given, held, strict=True) if not own]
        is_written = name.endswith("_") and not name.endswith("__") and not held[0]
        if not (name in ("stack", "cat") or is_written):
            strays = [each for each in strays if each.ndim]
        if name in INDEXING and held[0]:
            strays = [each for each in strays if not any(each is index for index in tensors(args[1]))]
        if strays and name not in MIXING:
            self.fault(f"{name} on mixed devices")
        if name.startswith("_fused_adam") and len({each.dtype for each in args[0]}) > 1:
            self.fault(f"{name} on mixed dtypes")
        if name in RECURRENT and self.kind == "cuda" and torch.is_autocast_enabled("cpu"):
            self.fault(f"{name} under autocast, where cuDNN computes in float16")
        if name == "backward" and args[0].dtype == torch.bfloat16:
            self.fault("a loss in bfloat16")

    def dispatch(self, op, args):
        name = op.name().removeprefix("aten::")
        is_sparse = "sparse_coo" in name or any(each.is_sparse for each in tensors(args))
        backend = "Sparse" * is_sparse + self.kind.upper()
        self.ops.add(name)
        if backend not in kernels().get(name, [backend]) and not FOR_THE_CPU.search(name):
            self.fault(f"{name} has no kernel for {backend}")


class Calls(TorchFunctionMode):
    def __init__(self, simulation):
        self.simulation = simulation

    def __torch_function__(self, func, types, args=(), kwargs=None):
        return self.simulation.call(func, args, dict(kwargs or {}))


class Ops(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, simulation):
        super().__init__()
        self.simulation = simulation

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if getattr(self.simulation.local, "is_on_device", False):
            # Under inference_mode, an op that is made of others comes whole.
            if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE):
                with self:
                    return func._op_dk(COMPOSITE, *args, **kwargs or {})
            self.simulation.dispatch(func, args)
        return func(*args, **kwargs or {})


def _pretend(patch, simulation):
    """Have torch report the device, with the CPU's generator and autocast behind it."""
    kind, module = simulation.kind, getattr(torch, simulation.kind)
    stand_ins = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "device": lambda device: nullcontext(),
        "get_device_capability": lambda device=None: (9, 0),
        "get_device_name": lambda device=None: "Simulated",
        "is_current_stream_capturing": lambda: False,
        "empty_cache": lambda: None,
        "manual_seed": lambda seed: None,
        "manual_seed_all": lambda seed: None,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
    }
    for name in stand_ins.keys() & vars(module).keys():
        patch.setattr(module, name, stand_ins[name])
    patch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
    patch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: False)
    start, is_enabled, run = torch.autocast.__init__, torch.is_autocast_enabled, threading.Thread.run

    def autocast(self, device_type, *args, **kwargs):
        start(self, "cpu", *args, **kwargs)

    def run_simulated(thread):
        with Calls(simulation), Ops(simulation):
            run(thread)

    patch.setattr(torch.autocast, "__init__", autocast)
    patch.setattr(torch, "is_autocast_enabled", lambda device_type="cpu": is_enabled("cpu"))
    patch.setattr(threading.Thread, "run", run_simulated)


@contextmanager
def simulated(kind):
    """Give the machine a device of the kind "cuda" or "mps", and raise its faults when the block ends."""
    simulation = Simulation(kind)
    kernels()
    with pytest.MonkeyPatch.context() as patch, Calls(simulation), Ops(simulation):
        _pretend(patch, simulation)
        yield simulation
    if simulation.faults:
        raise DeviceFault("\n".join(dict.fromkeys(simulation.faults)))
