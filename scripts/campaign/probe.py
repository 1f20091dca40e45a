"""The workloads that check.py records. Each prints one line of JSON.

usage: probe.py machine|streams|backlog|nccl|jax
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from collections.abc import Callable
from typing import Any

STEPS = 10
NCCL_ELEMENTS = 1 << 20


def train(before_step: Callable[[int], None]) -> None:
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh()).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.ones(64, 256, device="cuda")
    for step in range(STEPS):
        before_step(step)
        optimizer.zero_grad()
        model(inputs).sum().backward()
        optimizer.step()


def machine() -> Any:
    import torch

    return {"gpus": torch.cuda.device_count(), "jax": bool(importlib.util.find_spec("jax"))}


def streams() -> Any:
    """Each step hands work to a second stream and takes it back."""
    import torch

    side, tensor = torch.cuda.Stream(), torch.ones(1 << 20, device="cuda")

    def hand_over(step: int) -> None:
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            tensor.add_(step)
        torch.cuda.current_stream().wait_stream(side)

    train(hand_over)
    return tensor[0].item()


def backlog() -> Any:
    """Whether the GPU, given seconds of work before recording began, still had some at its end."""
    import torch

    finished = torch.cuda.Event()

    def occupy(step: int) -> None:
        if step == 2:
            torch.cuda._sleep(2 * 10**10)
            finished.record()

    train(occupy)
    was_busy = not finished.query()
    torch.cuda.synchronize()
    return was_busy


def nccl() -> Any:
    import torch

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    tensor = torch.zeros(NCCL_ELEMENTS, device="cuda")
    train(lambda step: torch.distributed.all_reduce(tensor))
    torch.cuda.synchronize()
    torch.distributed.destroy_process_group()
    return NCCL_ELEMENTS * 4


def jax() -> Any:
    library = importlib.import_module("jax")
    square = library.jit(lambda matrix: matrix @ matrix / 512)
    matrix = library.numpy.ones((512, 512))
    for _ in range(STEPS):
        matrix = square(matrix)
    return float(matrix[0, 0])


if __name__ == "__main__":
    workloads = {each.__name__: each for each in (machine, streams, backlog, nccl, jax)}
    sys.stdout.write(json.dumps(workloads[sys.argv[1]]()) + "\n")
