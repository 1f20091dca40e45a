"""Controls the injected library, and times steps by the GPU's clock. Nothing here waits for it."""

from __future__ import annotations

import ctypes
import os
import statistics
import time
from collections import deque
from typing import Any

import torch

from .operators import best_call_ns

_LAUNCHES = 50  # in a batch: all of them together must fit the launch queue


def training_device() -> int | None:
    """The GPU with the most tensors. Touching another would make a context on it."""
    if not torch.cuda.is_initialized():
        return None
    device: int = max(range(torch.cuda.device_count()), key=torch.cuda.memory_allocated)
    return device if torch.cuda.memory_allocated(device) else None


class Tracer:
    """The injected library: see src/profile/inject/inject.h. Without one it does nothing."""

    def __init__(self) -> None:
        path = os.environ.get("DAYDREAM_PROFILE_LIBRARY")
        self.library = ctypes.CDLL(path) if path else None
        self.probe: tuple[Any, Any] | None = None

    def hold(self) -> None:
        if self.library:
            self.library.daydream_hold()

    def prepare(self, device: int | None) -> None:
        """Makes a stream and a tensor to time launches with. Loading a kernel can wait for the
        GPU, so this belongs in the first step, which loads the script's own."""
        if self.library and device is not None:
            stream = torch.cuda.Stream(device)
            with torch.cuda.device(device), torch.cuda.stream(stream):
                self.probe = stream, torch.zeros(1, device="cuda")

    def _launch_ns(self) -> float | None:
        """On our own stream, where the script's backlog cannot block it."""
        if not self.probe:
            return None
        stream, tensor = self.probe
        with torch.cuda.device(stream.device), torch.cuda.stream(stream):
            return best_call_ns(tensor.zero_, _LAUNCHES)

    def start(self) -> float | None:
        """Gives the nanoseconds that tracing adds to a launch, if there is a GPU to ask."""
        if not self.library:
            return None
        plain = self._launch_ns()
        traced = self._launch_ns() if self.library.daydream_start() else None
        return None if plain is None or traced is None else max(traced - plain, 0)

    def stop(self, linger_s: float) -> None:
        if self.library:
            self.library.daydream_stop(int(linger_s * 1000))

    def wait(self) -> None:
        if self.library:
            self.library.daydream_wait()


def is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


class StepClock:
    """Times the latest unrecorded steps. The host may run far ahead of the GPU, so each step's
    end is an event in the stream too."""

    def __init__(self) -> None:
        self.ends: deque[tuple[int, Any]] = deque(maxlen=64)

    def tick(self, device: int | None) -> None:
        event = None
        if device is not None:
            event = torch.cuda.Event(enable_timing=True)
            event.record(torch.cuda.current_stream(device))
        self.ends.append((time.perf_counter_ns(), event))

    def facts(self) -> dict[str, float | str]:
        """The median over the later two thirds, which are past the cold start."""
        ends = list(self.ends)[len(self.ends) // 3 :]
        steps = [_interval_us(*ends[i - 1], *ends[i]) for i in range(1, len(ends))]
        if not steps:
            return {}
        return {"unprofiled_step_us": statistics.median(steps), "unprofiled_steps": len(steps)}


def _interval_us(start_ns: int, start: Any, end_ns: int, end: Any) -> float:
    if start and end and start.query() and end.query():
        return float(start.elapsed_time(end)) * 1000
    return (end_ns - start_ns) / 1000
