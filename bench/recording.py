#!/usr/bin/env python3
"""What daydream-profile costs: for each CUPTI record, and for a CPU training step of ResNet-18.

Each profiler gets its own processes, in which the step is timed before, under and after it: the
first profiler in a process pays for growing the heap, and a second would not. Times are the
training thread's CPU time, on one thread, in all and outside the kernel.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
WARM_UP, STEPS = 3, 6
SKIP = WARM_UP + STEPS + 2  # the last two set the recording up, and lead into it
ROUNDS = 3
OURS, PEER = "daydream-profile", "torch.profiler"
Times = tuple[float, float]


def time_steps(batch: int, profiler: str) -> dict[str, list[Times]]:
    """Runs with PyTorch, and under daydream-profile if that is the profiler."""
    import torch
    import torchvision

    model = torchvision.models.resnet18()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))

    def steps(count: int) -> list[Times]:
        times = []
        for _ in range(count):
            start = resource.getrusage(resource.RUSAGE_THREAD)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            end = resource.getrusage(resource.RUSAGE_THREAD)
            user = end.ru_utime - start.ru_utime
            times.append((user + end.ru_stime - start.ru_stime, user))
        return times

    before = steps(SKIP)[WARM_UP : WARM_UP + STEPS]
    if profiler == OURS:
        recorded = steps(STEPS + 1)[:STEPS]  # the last saves the recording
    else:
        with torch.profiler.profile(record_shapes=True, with_stack=True):
            recorded = steps(STEPS + 1)[1:]
    return {"unrecorded": before + steps(STEPS + 2)[2:], profiler: recorded}


def report_steps(profile: Path, python: Path, batch: int, folder: str) -> None:
    recorder = [profile, "--force", "-o", folder, f"--skip={SKIP}", f"--record={STEPS + 1}"]
    times: dict[str, list[Times]] = {}
    for profiler in [OURS, PEER] * ROUNDS:
        command: list[object] = [python, __file__, f"--inside={profiler}", f"--batch={batch}"]
        if profiler == OURS:
            command = [*recorder, *command]
        for name, values in json.loads(output_of(command, {"OMP_NUM_THREADS": "1"})).items():
            times.setdefault(name, []).extend(values)
    medians = {name: [statistics.median(of) for of in zip(*steps)] for name, steps in times.items()}
    print(f"ResNet-18, batch {batch}         median step     outside the kernel")
    for name, values in medians.items():
        pairs = zip(values, medians["unrecorded"])
        print(
            f"  {name:18}",
            *(f"{own * 1e3:8.1f} ms {own / plain - 1:+6.1%}" for own, plain in pairs),
        )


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
    parser.add_argument("--inside", choices=[OURS, PEER], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        print(json.dumps(time_steps(options.batch, options.inside)))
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
