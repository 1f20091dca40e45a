"""--timeline: a trace that keeps Perfetto's rules, and that Daydream reads back."""

from collections import defaultdict

import pytest
from trace_files import load, select, write

FASTER = ["scale", "phase=backward", "speedup=2"]
WORKLOADS = [{"workload": "gpu-bound"}, {"workload": "two-stream"}, {}, {"ranks": 2}]


def rows_of(document):
    rows = defaultdict(list)
    for event in document["traceEvents"]:
        if event["ph"] == "X":
            rows[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    return rows


def check_nesting(spans):
    """Perfetto drops a slice that straddles the end of another on its row."""
    ends = []
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        while ends and ends[-1] <= start:
            ends.pop()
        assert start <= end and (not ends or end <= ends[-1])
        ends.append(end)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_it_reads_back_as_the_prediction(daydream, generate, tmp_path, workload):
    path = tmp_path / "timeline.json"
    answer = daydream.json("whatif", generate(**workload).path, *FASTER, "--timeline", path)
    again = daydream.json("explain", path)
    assert again["warnings"] == [] and again["trace"]["ranks"] == answer["trace"]["ranks"]
    for key in ("step_us", "gpu_busy_us"):
        assert again["measured"][key] == pytest.approx(answer["prediction"][key], rel=0.01)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_slices_nest_and_flows_go_forward(daydream, generate, tmp_path, workload):
    path = tmp_path / "timeline.json"
    daydream.run("whatif", generate(**workload).path, "amp", "--timeline", path)
    document = load(path)
    for spans in rows_of(document).values():
        check_nesting(spans)
    flows = defaultdict(dict)
    for event in select(document, "dependency"):
        flows[event["id"]][event["ph"]] = event
    assert all(flow["s"]["ts"] <= flow["f"]["ts"] for flow in flows.values())
    launches = [flow for flow in flows.values() if flow["s"]["name"] == "launch"]
    assert len(launches) >= len(select(document, "kernel"))


def test_the_critical_path_fills_the_steps_of_a_gpu_bound_job(daydream, generate, tmp_path):
    path = tmp_path / "timeline.json"
    answer = daydream.json("explain", generate(workload="gpu-bound").path, "--timeline", path)
    document = load(path)
    steps = len(select(document, "user_annotation", name="ProfilerStep#"))
    marked = sum(e["dur"] for e in select(document, "daydream") if e["args"]["resource"] == "gpu")
    assert float(marked) / steps == pytest.approx(answer["baseline"]["gpu_busy_us"], rel=0.02)


def test_names_stay_whole(daydream, generate, tmp_path):
    name = 'say "a\\b" </script> é'
    document = load(generate().path)
    for kernel in select(document, "kernel"):
        kernel["name"] = name
    daydream.run("explain", write(tmp_path, document), "--timeline", tmp_path / "out.json")
    assert {kernel["name"] for kernel in select(load(tmp_path / "out.json"), "kernel")} == {name}


def test_it_is_not_written_among_the_ranks(daydream, generate):
    folder = generate(ranks=2).path
    done = daydream.run("explain", folder, "--timeline", folder / "out.json", status=2)
    assert "one of the ranks" in done.stderr
