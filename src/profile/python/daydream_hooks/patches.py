"""Tells the recorder when a step ends, and when the script starts a profiler of its own."""

from __future__ import annotations

import atexit
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .eager import call_eagerly, is_compiling, never_compiled
from .gpu import is_capturing
from .marks import Role
from .recorder import Recorder

Function = Callable[..., Any]

_PATIENCE = 8  # updates by other optimizers, after which the closing one has been given up


class StepFinder:
    """A step ends with the update of the optimizer that was the last to appear."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.depth = 0  # one optimizer may call another
        self.seen: set[int] = set()
        self.closer = 0
        self.waited = 0
        self.captured = False  # the CUDA graph being captured holds the end of a step
        self.graphs: weakref.WeakSet[Any] = weakref.WeakSet()

    def wrap_update(self, update: Function) -> Function:
        @functools.wraps(update)
        @never_compiled
        def step(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return update(optimizer, *args, **kwargs)
            call_eagerly(self._mark, optimizer, 1)
            try:
                result = update(optimizer, *args, **kwargs)
            finally:
                call_eagerly(self._mark, optimizer, -1)
            if not self.depth:
                call_eagerly(self._updated, optimizer)
            return result

        return step

    def _mark(self, optimizer: Any, sign: int) -> None:
        self.depth += sign
        if marks := self.recorder.marks:
            name = f"Optimizer.step#{type(optimizer).__name__}.step"
            marks.mark(sign * marks.label(Role.STAND_IN, name))

    def _updated(self, optimizer: Any) -> None:
        identity, is_first = id(optimizer), not self.seen
        if identity not in self.seen:
            self.seen.add(identity)
            self.closer = identity
            if not self.recorder.finished:
                self.recorder.optimizers.append(optimizer)
            if not is_first:  # It belongs to the step that was just counted.
                return
        self.waited += 1
        if identity == self.closer or self.waited > _PATIENCE * len(self.seen):
            self.closer, self.waited = identity, 0
            if is_capturing():
                self.captured = True
            else:
                self.recorder.step_done()

    def graph_captured(self, graph: Any) -> None:
        if self.captured:
            self.graphs.add(graph)
        self.captured = False

    def graph_replayed(self, graph: Any) -> None:
        if graph in self.graphs:
            self.recorder.step_done()


def _call_after(owner: type, name: str, action: Callable[[Any], None]) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def patched(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        action(self)
        return result

    setattr(owner, name, patched)


def _yield_before(name: str, recorder: Recorder) -> None:
    start = getattr(torch.autograd.profiler, name)

    def patched(*args: Any, **kwargs: Any) -> Any:
        call_eagerly(recorder.yield_profiler)
        return start(*args, **kwargs)

    setattr(torch.autograd.profiler, name, patched)


def _start_at_first_module(recorder: Recorder) -> None:
    @never_compiled
    def first_call(module: Any, inputs: object) -> None:
        if is_compiling():
            return
        handle.remove()
        call_eagerly(recorder.start_at_once)
        if recorder.marks:
            recorder.marks.enter_module(module, inputs)

    handle = torch.nn.modules.module.register_module_forward_pre_hook(first_call)


def install() -> None:
    recorder = Recorder()
    finder = StepFinder(recorder)
    # Optimizer hooks run inside the update's own range, which a step must contain whole.
    optimizer: Any = torch.optim.Optimizer
    add_range = optimizer.profile_hook_step
    optimizer.profile_hook_step = staticmethod(lambda step: finder.wrap_update(add_range(step)))
    _call_after(torch.cuda.CUDAGraph, "capture_end", finder.graph_captured)
    _call_after(torch.cuda.CUDAGraph, "replay", finder.graph_replayed)
    _yield_before("_prepare_profiler", recorder)
    _yield_before("_enable_profiler", recorder)
    if recorder.skip:
        recorder.tracer.hold()
    else:
        _start_at_first_module(recorder)
    atexit.register(recorder.at_exit)
    os.register_at_fork(after_in_child=recorder.after_fork)
