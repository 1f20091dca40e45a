#!/usr/bin/env python3
"""What daydream-profile costs: for each CUPTI record, and for a CPU training step of ResNet-18.

The step is timed in one process, in turn unrecorded, recorded by daydream-profile, unrecorded, and
under torch.profiler with shapes and stacks, so that all see the same machine. Times are the
training thread's CPU time, on one thread.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
WARM_UP, STEPS = 3, 6
SKIP = WARM_UP + STEPS + 2  # the last two set the recording up, and lead into it
ROUNDS = 3


def time_steps(batch: int) -> dict[str, list[float]]:
    """Runs under daydream-profile, with PyTorch."""
    import torch
    import torchvision

    model = torchvision.models.resnet18()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))

    def steps(count: int) -> list[float]:
        times = []
        for _ in range(count):
            start = time.thread_time()
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            times.append(time.thread_time() - start)
        return times

    before = steps(SKIP)[WARM_UP : WARM_UP + STEPS]
    recorded = steps(STEPS + 1)[:STEPS]  # the last saves the recording
    after = steps(STEPS + 2)[2:]
    with torch.profiler.profile(record_shapes=True, with_stack=True):
        profiled = steps(STEPS + 1)[1:]
    return {"unrecorded": before + after, "daydream-profile": recorded, "torch.profiler": profiled}


def report_steps(profile: Path, python: Path, batch: int, folder: str) -> None:
    command = [profile, "--force", "-o", folder, f"--skip={SKIP}", f"--record={STEPS + 1}"]
    command += [python, __file__, "--inside", f"--batch={batch}"]
    times: dict[str, list[float]] = {}
    for _ in range(ROUNDS):
        for name, values in json.loads(output_of(command, {"OMP_NUM_THREADS": "1"})).items():
            times.setdefault(name, []).extend(values)
    plain = times["unrecorded"]
    print(f"ResNet-18, batch {batch}         median step       fastest step")
    for name, values in times.items():
        cells = (
            f"{pick(values) * 1e3:8.1f} ms {pick(values) / pick(plain) - 1:+6.1%}"
            for pick in (statistics.median, min)
        )
        print(f"  {name:18}", *cells)


def report_callback(profile: Path, cupti: Path, compiler: list[str], folder: str) -> None:
    subprocess.run([SOURCE / "tests/cupti/build", folder, cupti.name, *compiler], check=True)
    command = [profile, "--force", "-o", folder, f"{folder}/program", "bench"]
    ns = float(output_of(command, {"SCRIPTED_REAL_CUPTI": str(cupti)}))
    print(f"Buffer callback: {ns:.0f} ns a record (a million scripted launches and kernels)")


def output_of(command: list[object], env: dict[str, str]) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | env)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", type=Path, help="the daydream-profile to measure")
    parser.add_argument("--cupti", type=Path, help="the folder of a real libcupti")
    parser.add_argument("--compiler", default="cc", help="with the flags that find CUPTI")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        print(json.dumps(time_steps(options.batch)))
        return
    python = Path(os.environ.get("DAYDREAM_TORCH", SOURCE / ".venv/torch")) / "bin/python"
    cupti = next(options.cupti.glob("libcupti.so.1?"), None)
    with tempfile.TemporaryDirectory() as folder:
        if cupti:
            report_callback(options.profile, cupti, options.compiler.split(), folder)
        else:
            print("Buffer callback: skipped, because configure found no CUPTI")
        if python.exists():
            report_steps(options.profile, python, options.batch, folder)
        else:
            print("ResNet-18: skipped, because scripts/install-pytorch has not been run")


if __name__ == "__main__":
    main()
