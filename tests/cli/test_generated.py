"""What-ifs on synthetic traces, against the generator's own run of the changed workload."""

import re

import pytest

WORKLOADS = ["host-bound", "gpu-bound", "full-queue", "synchronising", "two-stream"]

# The generator takes the same words as the rules `scale` and `remove`, but its op= is a whole name.
CHANGES = [
    "scale on=gpu speedup=2",
    "scale on=gpu speedup=1000",
    "scale on=gpu speedup=0.2",
    "scale on=host speedup=2",
    "scale on=host speedup=1000",
    "scale on=host speedup=0.2",
    "scale on=input speedup=0.01",
    "scale on=gpu class=normalisation speedup=0.1",
    "scale on=gpu phase=backward speedup=3",
    "scale on=host phase=optimizer speedup=0.1",
    "scale on=gpu layer=*Linear_0 speedup=0.02",
    "remove op={activation}",
]


def check(daydream, generate, change, **workload):
    rule, _, words = change.partition(" ")
    before, after = generate(**workload), generate(**workload, **{rule: words})
    question = re.sub(r"op=(\S+)", r"op=^\1$", change).split()
    answer = daydream.json("whatif", before.path, *question)
    assert answer["baseline"]["step_us"] == pytest.approx(before.step_us, rel=0.01)
    assert answer["prediction"]["step_us"] == pytest.approx(after.step_us, rel=0.01)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("model", ["cnn", pytest.param("transformer", marks=pytest.mark.slow)])
def test_a_what_if_matches_the_run_after(daydream, generate, model, workload, change):
    change = change.format(activation="aten::relu" if model == "cnn" else "aten::gelu")
    check(daydream, generate, change, model=model, workload=workload)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_all_of_the_step_is_explained(daydream, generate, workload):
    made = generate(model="cnn", workload=workload)
    answer = daydream.json("explain", made.path)
    assert answer["replay"]["step_us"] == pytest.approx(answer["measured"]["step_us"], rel=1e-3)
    assert answer["baseline"]["critical_path"]["unexplained_us"] <= 1e-3 * made.step_us


@pytest.mark.parametrize("sync_records", [{}, {"sync_records": True}], ids=["inferred", "recorded"])
@pytest.mark.parametrize("speedup", [0.25, 4])
def test_one_of_two_streams_changes_speed(daydream, generate, speedup, sync_records):
    change = f"scale on=gpu stream=13 speedup={speedup}"
    check(daydream, generate, change, workload="two-stream", **sync_records)


def test_a_full_queue_cannot_hide_a_long_wait_for_input(daydream, generate):
    """A step launches more than the queue holds, so the GPU runs dry while the loader works."""
    workload = {"model": "transformer", "workload": "full-queue", "batch": 8, "steps": 4}
    check(daydream, generate, "scale on=input speedup=0.001", **workload)


@pytest.mark.parametrize("change", ["scale on=gpu speedup=3", "scale on=gpu speedup=1000"])
def test_a_backlog_from_before_the_trace_does_not_leak(daydream, generate, change):
    check(daydream, generate, change, workload="gpu-bound", skip=30)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_noise_averages_out(daydream, generate, workload):
    check(daydream, generate, "scale on=gpu speedup=2", workload=workload, noise=0.03, steps=8)


@pytest.mark.parametrize(
    "change",
    [
        "scale on=communication speedup=0.1",
        "scale on=gpu phase=backward speedup=2",
        "scale on=gpu rank=1 speedup=0.5",
    ],
)
def test_ranks_wait_for_each_other_whatever_their_clocks_say(daydream, generate, change):
    check(daydream, generate, change, model="transformer", batch=8, ranks=3, clock_offset_us=3000)
