"""The generator is the oracle for other tests, so its traces are checked here without Daydream."""

import gzip
import json
import subprocess

import pytest

WORKLOADS = ["host-bound", "gpu-bound", "full-queue", "synchronising", "two-stream"]


def events(path, *categories):
    every = json.loads(path.read_text())["traceEvents"]
    return [event for event in every if event.get("cat") in categories]


def end(event):
    return event["ts"] + event["dur"]


def gpu_operations(path):
    return events(path, "kernel", "gpu_memcpy")


def launches(path):
    return {event["args"]["correlation"]: event for event in events(path, "cuda_runtime")}


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_printed_step_is_the_one_in_the_trace(generate, workload):
    made = generate(workload=workload)
    steps = [e for e in events(made.path, "user_annotation") if "ProfilerStep" in e["name"]]
    calls, operations = launches(made.path), gpu_operations(made.path)

    def done(step):
        own = [op for op in operations if calls[op["args"]["correlation"]]["ts"] < end(step)]
        return max(end(event) for event in [step, *own])

    assert done(steps[4]) - done(steps[3]) == pytest.approx(made.step_us, abs=0.01)


def test_the_queue_fills_to_its_depth_and_no_further(generate):
    path = generate(workload="full-queue").path
    calls, operations = launches(path), gpu_operations(path)
    changes = [(end(calls[op["args"]["correlation"]]), 1) for op in operations]
    depth = deepest = 0
    for _, change in sorted(changes + [(end(op), -1) for op in operations]):
        depth += change
        deepest = max(deepest, depth)
    assert deepest == 1020


def test_two_streams_overlap(generate):
    made = generate(workload="two-stream")
    assert sum(op["dur"] for op in gpu_operations(made.path)) / 5 > 1.1 * made.step_us


def test_all_reduces_end_together_after_the_slow_rank_arrives(generate):
    folder = generate(ranks=2, scale="rank=1 on=gpu speedup=0.5", clock_offset_us=500).path
    fast, slow = (
        [kernel for kernel in events(folder / f"rank-{rank}.json", "kernel") if kernel["tid"] == 20]
        for rank in (0, 1)
    )
    assert len(fast) == len(slow) == 5
    for early, late in zip(fast, slow):
        assert end(late) - end(early) == pytest.approx(500, abs=0.01)
        assert early["dur"] > late["dur"] + 1000


def test_noise_follows_its_seed(generate):
    first, again, other = (
        generate(noise=0.1, seed=seed, **extra).path.read_bytes()
        for seed, extra in [(1, {}), (1, {"steps": 5}), (2, {})]
    )
    assert first == again != other


def test_a_change_that_selects_nothing_is_refused(daydream):
    command = [daydream.build / "tests" / "generate-trace", "--scale=class=attention speedup=2"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "selects nothing" in done.stderr


def test_the_shipped_examples_say_that_they_are_synthetic(daydream):
    examples = sorted((daydream.source / "traces").glob("synthetic-*.json.gz"))
    assert examples
    for example in examples:
        assert json.loads(gzip.decompress(example.read_bytes()))["synthetic"] is True
