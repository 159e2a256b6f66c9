"""`torch.evm`: the functions that PyTorch and other libraries expect of a device's module."""
import contextlib
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_any_only

from . import _native

Device = torch.device | str | int | None

Event = torch.Event
Stream = torch.Stream
current_stream = torch.accelerator.current_stream
empty_cache = torch.accelerator.empty_cache
max_memory_allocated = torch.accelerator.max_memory_allocated
memory_allocated = torch.accelerator.memory_allocated
set_device = torch.accelerator.set_device_index
set_stream = torch.accelerator.set_stream
synchronize = torch.accelerator.synchronize

# The device draws from the CPU's generator.
initial_seed = torch.initial_seed
manual_seed = manual_seed_all = torch.default_generator.manual_seed

_is_in_bad_fork = _native.in_forked_child

_recoveries_seen: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()


def _after_waiting(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_initialized():
            _native.wait_for_all()
        return function(*args, **kwargs)
    return wrapper


def _drop_lost_state(optimizer: Any, *_: object) -> None:
    """Before a step, forgets the gradients and state that a failed step began and never computed."""
    recoveries = _native.recoveries()
    if recoveries == 0 or _recoveries_seen.get(optimizer) == recoveries:
        return
    _recoveries_seen[optimizer] = recoveries
    for parameter in (parameter for group in optimizer.param_groups for parameter in group["params"]):
        if parameter.grad is not None and _native.is_lost(parameter.grad):
            parameter.grad = None
        if tree_any_only(torch.Tensor, _native.is_lost, optimizer.state.get(parameter)):
            del optimizer.state[parameter]


def _finish_backlog() -> None:
    """Python prints the failure that this may raise. A program that Ctrl-C has ended does not wait."""
    if is_initialized() and not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        synchronize()


@functools.cache
def _lazy_init() -> None:
    """PyTorch calls this before it first uses the device."""
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    register_optimizer_step_pre_hook(_drop_lost_state)
    # Kernels read these settings when they run, so earlier operators must finish before a change.
    for name in ("default_dtype", "default_tensor_type", "deterministic_algorithms", "float32_matmul_precision",
                 "fp32_precision_setter", "mkldnn_enabled", "mkldnn_deterministic", "nnpack_enabled",
                 "cpu_allow_fp16_reduced_precision_reduction"):
        setattr(torch._C, f"_set_{name}", _after_waiting(getattr(torch._C, f"_set_{name}")))
    for name in ("enabled", "deterministic"):  # These properties hold the functions that were there before.
        vars(type(torch.backends.mkldnn))[name].setter = getattr(torch._C, f"_set_mkldnn_{name}")
    # Operators only submit work, so a thread of autograd's own would only add two hand-overs.
    torch.autograd.set_multithreading_enabled(False)


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return _native.started() and not _native.in_forked_child()


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def device(device: Device) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def stream(stream: torch.Stream | None) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext() if stream is None else stream


def get_rng_state(device: Device = None) -> torch.Tensor:
    return torch.get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    torch.set_rng_state(new_state)


def get_amp_supported_dtype() -> list[torch.dtype]:
    """None, so `torch.autocast("evm")` warns and changes nothing."""
    return []
