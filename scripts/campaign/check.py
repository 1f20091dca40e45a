"""Confirms on a real GPU what no scripted CUPTI can, and measures the recorder's overhead.

usage: check.py DAYDREAM_PROFILE FOLDER
"""

from __future__ import annotations

import functools
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from recorded import HERE, Event, Trace, end, record, run

Verdict = tuple["bool | None", str]  # None: this machine cannot tell
PROBE = HERE / "probe.py"
CLOCK_SLACK_US = 5


def is_inside(inner: Event, outer: Event) -> bool:
    in_time = outer["ts"] <= inner["ts"] and end(inner) <= end(outer)
    return inner["tid"] == outer["tid"] and in_time


def injection(trace: Trace) -> Verdict:
    devices = [device["name"] for device in trace.root["deviceProperties"]]
    return bool(trace.work and devices), f"{len(trace.work)} GPU operations on {devices}"


def coexistence(trace: Trace) -> Verdict:
    operators = len(trace.events("cpu_op"))
    return bool(operators and trace.work), f"{operators} operators from PyTorch beside our kernels"


def nested_calls(trace: Trace) -> Verdict:
    runtime = trace.events("cuda_runtime")
    nested = sum(any(is_inside(c, r) for r in runtime) for c in trace.events("cuda_driver"))
    first = min(trace.call_of)
    orphans = sum(work["args"]["correlation"] >= first for work in trace.work)
    orphans -= len(trace.launched())
    return not nested and not orphans, f"{nested} calls left nested, {orphans} kernels unlaunched"


def event_joins(trace: Trace) -> Verdict:
    waits = [wait["args"] for wait in trace.events("cuda_sync", prefix="Stream Wait Event")]
    joined = sum(
        wait["wait_on_cuda_event_record_corr_id"] in trace.call_of
        and wait["wait_on_stream"] not in (-1, wait["stream"])
        for wait in waits
    )
    return joined >= 12, f"{joined} of {len(waits)} waits name another stream's event"


def graph_correlation(trace: Trace) -> Verdict:
    nodes = Counter(
        call["args"]["correlation"]
        for work, call in trace.launched()
        if "GraphLaunch" in call["name"] and "graph node id" in work["args"]
    )
    sizes = set(nodes.values())
    is_right = len(nodes) >= 6 and len(sizes) == 1 and min(sizes) > 1
    return is_right, f"{len(nodes)} graph launches own {sorted(sizes)} nodes each"


def nccl_matching(trace: Trace, size: int) -> Verdict:
    kernels = [kernel["args"] for kernel in trace.events("kernel", prefix="nccl")]
    matched = sum(args.get("In msg nelems") == size for args in kernels)
    groups = {args.get("Group size") for args in kernels}
    return matched >= 6, f"{matched} of {len(kernels)} kernels have their size; groups {groups}"


def autograd_threads(trace: Trace) -> Verdict:
    nodes = trace.events("cpu_op", prefix="autograd::engine::evaluate_function")
    inside = [c for _, c in trace.launched() if any(is_inside(c, node) for node in nodes)]
    threads = {call["tid"] for call in inside}
    is_right = bool(threads) and trace.steps[0]["tid"] not in threads
    return is_right, f"{len(inside)} launches in backward operators, on threads {sorted(threads)}"


def clock_alignment(trace: Trace) -> Verdict:
    operators, launched = trace.events("cpu_op"), trace.launched()
    outside = sum(not any(is_inside(call, op) for op in operators) for _, call in launched)
    lead_us = max(call["ts"] - work["ts"] for work, call in launched)
    return (
        not outside and lead_us < CLOCK_SLACK_US,
        f"{outside} launches outside operators; least launch-to-start {-lead_us:.1f} us",
    )


def final_flush(trace: Trace) -> Verdict:
    have_work = {call["args"]["correlation"] for _, call in trace.launched()}
    launches = [c["args"]["correlation"] for c in trace.calls if "LaunchKernel" in c["name"]]
    lost, dropped = len(set(launches) - have_work), trace.facts["dropped_records"]
    return bool(launches) and not lost + dropped, f"{lost} kernels lost, {dropped} records dropped"


class Machine:
    """Each recording is made when a check first asks for it."""

    def __init__(self, profile: Path, folder: Path) -> None:
        self.about = run([sys.executable, PROBE, "machine"], 120)
        self.record = functools.cache(
            lambda name, skip, *words: record(profile, folder / name, skip, words)
        )

    def probe(self, name: str, *launcher: str) -> tuple[Trace, Any]:
        return self.record(name, 4, *launcher, PROBE, name)

    def graphs(self) -> Verdict:
        trace, _ = self.record("graphs", 10, HERE / "train.py", "mlp", "--graphs")
        return graph_correlation(trace)

    def nccl(self) -> Verdict:
        if self.about["gpus"] < 2:
            return None, "needs two GPUs"
        launcher = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
        return nccl_matching(*self.probe("nccl", *launcher))

    def jax(self) -> Verdict:
        if not self.about["jax"]:
            return None, "JAX is not installed"
        trace, _ = self.probe("jax")
        modules = len(trace.events("user_annotation", prefix="XlaModule"))
        return len(trace.launched()) >= 10, f"{len(trace.work)} operations, {modules} XLA ranges"

    def no_synchronisation(self) -> Verdict:
        _, was_busy = self.probe("backlog")
        return (
            was_busy,
            f"the GPU's backlog {'outlasted' if was_busy else 'ended before'} recording",
        )

    def overhead(self, model: str) -> Verdict:
        words = HERE / "train.py", model, "--timed", 20, 50, "--steps", 66
        plain = run([sys.executable, *words], 300)
        trace, _ = self.record(model, 60, *words)
        own_us, launch_ns = trace.facts["unprofiled_step_us"], trace.facts["overhead.launch_ns"]
        return abs(own_us / plain["step_us"] - 1) < 0.15, (
            f"{trace.step_us() / plain['step_us'] - 1:+.1%} on a step of {plain['step_us']:.0f} us "
            f"(our own timing: {own_us:.0f} us); {launch_ns:.0f} ns a launch"
        )

    def checks(self) -> dict[str, Callable[[], Verdict]]:
        def on_streams(check: Callable[[Trace], Verdict]) -> Callable[[], Verdict]:
            return lambda: check(self.probe("streams")[0])

        return {
            "driver injection": on_streams(injection),
            "Kineto coexistence": on_streams(coexistence),
            "nested driver records": on_streams(nested_calls),
            "event joins": on_streams(event_joins),
            "autograd threads": on_streams(autograd_threads),
            "clock alignment": on_streams(clock_alignment),
            "final flush": on_streams(final_flush),
            "graph correlation": self.graphs,
            "NCCL kernel matching": self.nccl,
            "JAX": self.jax,
            "no hidden synchronisation": self.no_synchronisation,
            "overhead, GPU-bound": lambda: self.overhead("transformer"),
            "overhead, host-bound": lambda: self.overhead("mlp"),
        }


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        machine = Machine(Path(sys.argv[1]).absolute(), Path(sys.argv[2]))
    except subprocess.SubprocessError:
        sys.exit(f"{sys.executable} cannot run PyTorch: name one that can, with PYTHON=")
    if not machine.about["gpus"]:
        sys.exit("PyTorch finds no GPU here, so nothing can be confirmed")
    rows = []
    for name, check in machine.checks().items():
        try:
            passed, detail = check()
        except (subprocess.SubprocessError, OSError, LookupError, ValueError) as error:
            passed, detail = False, repr(error)
        rows.append(({True: "confirmed", False: "FAILED", None: "skipped"}[passed], name, detail))
    for verdict, name, detail in rows:
        print(f"{verdict:10} {name:26} {detail}")
    sys.exit(any(row[0] == "FAILED" for row in rows))


if __name__ == "__main__":
    main()
