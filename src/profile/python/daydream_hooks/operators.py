"""Operators and allocations, from PyTorch's own profiler with its GPU side switched off."""

from __future__ import annotations

import contextlib
import ctypes
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

_CALLS = 200
_BATCHES = 7


def best_call_ns(call: Callable[[], object], calls: int = _CALLS) -> float:
    """What one call costs in the least disturbed of a few batches."""
    batches = []
    for _ in range(_BATCHES):
        start = time.perf_counter_ns()
        for _ in range(calls):
            call()
        batches.append(time.perf_counter_ns() - start)
    return min(batches) / calls


def _library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", name))


def keep_kineto_off_the_gpu() -> bool:
    """Left alone, Kineto takes CUPTI even to record only the host. False if it may still."""
    chosen = os.environ.get("KINETO_LOG_LEVEL")
    os.environ["KINETO_LOG_LEVEL"] = chosen or "6"  # Read once, by libkineto_init.
    try:
        _library("libtorch_cpu.so").libkineto_init(ctypes.c_bool(True), ctypes.c_bool(False))
        return True
    except (OSError, AttributeError):
        return False
    finally:
        if chosen is None:
            del os.environ["KINETO_LOG_LEVEL"]


@contextlib.contextmanager
def _without_native_warnings() -> Iterator[None]:
    try:
        level = ctypes.c_int.in_dll(_library("libc10.so"), "FLAGS_caffe2_log_level")
    except (OSError, ValueError):
        level = ctypes.c_int()
    before, level.value = level.value, 2
    try:
        yield
    finally:
        level.value = before


class Session:
    """A profiler session, running from its creation. It names no device, so never synchronises."""

    def __init__(self) -> None:
        self.profiler: Any = torch.autograd.profiler.profile(
            use_kineto=True, record_shapes=True, profile_memory=True
        )
        self.profiler.__enter__()

    def stop(self) -> None:
        self.profiler.__exit__(None, None, None)

    def save(self, path: str) -> None:
        with _without_native_warnings():
            self.profiler.kineto_results.save(path)


def operator_overhead_ns() -> float:
    """What a session adds to one operator."""
    left, right, older = (torch.zeros(4, 4, device="cpu") for _ in range(3))
    plain = best_call_ns(lambda: left.add_(right))
    session = Session()
    try:
        # PyTorch warns at the first release of a block older than the session, and at every
        # thousandth. The script should not be the one to set that off.
        with _without_native_warnings():
            del older
        return max(best_call_ns(lambda: left.add_(right)) - plain, 0)
    finally:
        session.stop()
