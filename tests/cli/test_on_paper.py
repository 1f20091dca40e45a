"""Traces of a few events a step, whose answers can be worked out on paper. Times are in us."""

import json

import pytest

STEP = 2000
WORKER = 5


def kernel(name, launched, start, length, *, stream=7, device=0, thread=1):
    call = {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "tid": thread, "dur": 5}
    work = {"cat": "kernel", "name": name, "pid": device, "tid": stream, "dur": length}
    return [{**call, "ts": launched}, {**work, "ts": start}]


def call(name, start, end, *, thread=1):
    return [{"cat": "cuda_runtime", "name": name, "tid": thread, "ts": start, "dur": end - start}]


def polls(start, end):
    return [call("cudaEventQuery", at, at + 2) for at in range(start, end, 10)]


def write_steps(folder, groups, length=STEP):
    """Four equal steps. The events of each group share a correlation id."""
    events = []
    for step in range(4):
        marker = {"cat": "user_annotation", "name": f"ProfilerStep#{step}", "ts": 0, "dur": length}
        for group in [[marker], *groups]:
            common = {"ph": "X", "pid": 100, "tid": 1, "args": {"correlation": len(events) + 1}}
            events += [{**common, **e, "ts": 1000 + step * length + e["ts"]} for e in group]
    path = folder / "paper.json"
    path.write_text(json.dumps({"traceEvents": events}))
    return path


FIRST = kernel("first", 10, 20, 1000)

# The events of a step, and how long it takes once the kernel "first" is twice as fast.
CASES = {
    "no wait": ([FIRST], 2000),
    "stream sync": ([FIRST, call("cudaStreamSynchronize", 30, 1025)], 1500),
    "polling until the stream is dry": ([FIRST, *polls(30, 1025)], 1500),
    "polling that ends for another reason": ([FIRST, *polls(30, 825)], 2000),
    "free": ([FIRST, call("cudaFree", 30, 1025)], 1500),
    "event sync behind later work": (
        [FIRST, kernel("second", 30, 1021, 400), call("cudaEventSynchronize", 40, 1025)],
        1500,
    ),
    "independent streams": (
        [
            FIRST,
            kernel("second", 30, 40, 900, stream=8),
            call("cudaDeviceSynchronize", 40, 1025),
        ],
        1920,
    ),
    "event wait": (
        [
            FIRST,
            call("cudaStreamWaitEvent", 25, 27),
            kernel("second", 30, 1022, 900, stream=8),
            call("cudaDeviceSynchronize", 40, 1925),
        ],
        1500,
    ),
    "sync of one of two GPUs": (
        [
            FIRST,
            kernel("second", 30, 40, 1200, device=1),
            call("cudaDeviceSynchronize", 50, 1025),
        ],
        1500,
    ),
    "work on another thread than the markers": (
        [
            kernel("first", 10, 20, 1000, thread=WORKER),
            call("cudaStreamSynchronize", 30, 1025, thread=WORKER),
        ],
        1500,
    ),
}


@pytest.mark.parametrize(("groups", "faster"), CASES.values(), ids=CASES)
def test_a_faster_kernel_shortens_only_what_waits_for_it(daydream, tmp_path, groups, faster):
    answer = daydream.json("whatif", write_steps(tmp_path, groups), "scale name=first speedup=2")
    assert [answer[part]["step_us"] for part in ("measured", "replay", "baseline")] == [STEP] * 3
    assert answer["trace"]["step_source"] == "profiler steps"
    assert answer["baseline"]["critical_path"]["unexplained_us"] == 0
    assert answer["prediction"]["step_us"] == faster


@pytest.mark.parametrize(
    ("length", "steps", "warned"),
    [(50000, "1-1", True), (50000, "1-2", False), (STEP, "1-1", False)],
)
def test_a_lone_step_with_a_long_stall_may_be_cold(daydream, tmp_path, length, steps, warned):
    answer = daydream.json("explain", write_steps(tmp_path, [FIRST], length), "--steps", steps)
    assert ("cold_step" in [warning["code"] for warning in answer["warnings"]]) == warned


def test_passing_over_most_steps_for_lost_records_is_said(daydream, tmp_path):
    document = json.loads(write_steps(tmp_path, [FIRST, kernel("b", 30, 1021, 400)]).read_text())
    events = document["traceEvents"]
    for lost in [event for event in events if event["name"] == "b"][1:]:
        events.remove(lost)
    answer = daydream.json("explain", "-", input=json.dumps(document))
    assert "few_complete_steps" in [warning["code"] for warning in answer["warnings"]]
