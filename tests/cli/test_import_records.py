"""Records that profilers get wrong or leave out, and jobs of several ranks."""

import gzip
import shutil

import pytest
from trace_files import GPU_WORK, dump, explain, load, select, shift, write

STEPS = ("--steps", "2-4")


@pytest.fixture(scope="module")
def source(generate):
    return generate(workload="two-stream", sync_records=True, layers=2, noise=0.05).path


@pytest.fixture(scope="module")
def job(generate):
    return generate(ranks=2, layers=2, scale="rank=1 on=gpu speedup=0.8").path


def launch_of(document, operation):
    wanted = operation["args"]["correlation"]
    calls = select(document, "cuda_runtime")
    return next(call for call in calls if call["args"]["correlation"] == wanted)


def some_kernels(document):
    return select(document, "kernel", name="void at::native::vectorized")[3::20]


def zero_times(document):
    for kernel in some_kernels(document):
        kernel.update(ts=0, dur=0)


def zero_ends(document):
    for event in some_kernels(document) + select(document, "cpu_op", name="aten::relu")[::3]:
        event["dur"] = -event["ts"]


def wrapped_durations(document):
    for kernel in some_kernels(document):
        kernel["dur"] = 2**64 // 1000 - int(kernel["ts"])


def kernel_before_launch(document):
    for copy in select(document, "gpu_memcpy"):
        copy["ts"] = launch_of(document, copy)["ts"] - 3


def straddling_launch(document):
    calls = select(document, "cuda_runtime", name="cudaLaunchKernel")
    for operator in select(document, "cpu_op", name="aten::clamp_min"):
        call = next(call for call in calls if call["ts"] >= operator["ts"])
        operator["dur"] = call["ts"] + call["dur"] / 2 - operator["ts"]


def first_steps_without_kernels(document):
    until = select(document, "user_annotation", name="ProfilerStep#1")[0]["ts"]
    early = {c["args"]["correlation"] for c in select(document, "cuda_runtime") if c["ts"] < until}
    document["traceEvents"] = [
        event
        for event in document["traceEvents"]
        if event.get("cat") not in GPU_WORK or event["args"]["correlation"] not in early
    ]


def unknown_sync_sources(document):
    for event in select(document, "cuda_sync"):
        event["args"].update(wait_on_stream=-1, wait_on_cuda_event_record_corr_id=-1)


def huge_byte_counts(document):
    for number, event in enumerate(select(document, "gpu_memcpy")):
        event["args"]["bytes"] = 5 * 2**32 if number else -(2**31)


@pytest.mark.parametrize(
    ("damage", "warns"),
    [
        (zero_times, True),
        (zero_ends, True),
        (wrapped_durations, True),
        (kernel_before_launch, True),
        (straddling_launch, True),
        (first_steps_without_kernels, True),
        (unknown_sync_sources, False),
        (huge_byte_counts, True),
    ],
)
def test_wrong_records_barely_move_the_answer(daydream, source, tmp_path, damage, warns):
    clean, clean_warnings = explain(daydream, source, *STEPS)
    document = load(source)
    damage(document)
    answer, warnings = explain(daydream, write(tmp_path, document), *STEPS)
    for part in ("measured", "replay", "baseline"):
        assert answer[part]["step_us"] == pytest.approx(clean[part]["step_us"], rel=0.01)
        assert answer[part]["gpu_busy_us"] == pytest.approx(clean[part]["gpu_busy_us"], rel=0.01)
    assert not warns or set(warnings) - set(clean_warnings)


def test_steps_without_kernels_are_not_chosen(daydream, source, tmp_path):
    document = load(source)
    first_steps_without_kernels(document)
    assert 0 not in explain(daydream, write(tmp_path, document))[0]["trace"]["steps_used"]


def keep(document, *categories):
    events = document["traceEvents"]
    document["traceEvents"] = [e for e in events if e["ph"] == "M" or e["cat"] in categories]
    return document


def test_no_gpu_gives_a_host_only_answer(daydream, source, tmp_path):
    document = keep(load(source), "cpu_op", "user_annotation")
    del document["deviceProperties"]
    answer, warnings = explain(daydream, write(tmp_path, document))
    assert answer["trace"]["kernels"] == 0
    assert answer["measured"]["step_us"] > 0
    assert warnings


@pytest.mark.parametrize("categories", [(), ("cpu_op", "user_annotation", "cuda_runtime")])
def test_only_metadata_or_only_launches(daydream, source, tmp_path, categories):
    path = write(tmp_path, keep(load(source), *categories))
    assert "record" in daydream.run("explain", path, status=3).stderr.lower()


def test_all_gpu_times_zero(daydream, source, tmp_path):
    document = load(source)
    for event in select(document, *GPU_WORK):
        event.update(ts=0, dur=0)
    assert "zero" in daydream.run("explain", write(tmp_path, document), status=3).stderr


def ranks_of(job):
    return [load(path) for path in sorted(job.iterdir())]


def merge(ranks):
    return {**ranks[0], "traceEvents": [event for rank in ranks for event in rank["traceEvents"]]}


def tag(ranks):
    """As a merging tool would, but leaving both ranks with the same process ids."""
    for number, rank in enumerate(ranks):
        for event in rank["traceEvents"]:
            event["pid"] = 4000 if event["pid"] > 1 else 0
            event.setdefault("args", {})["rank"] = number
    return ranks


@pytest.mark.parametrize("form", ["tagged", "by process", "by process, reversed", "joined by cat"])
def test_ranks_in_one_file_may_reuse_correlation_ids(daydream, job, tmp_path, form):
    ranks = ranks_of(job)
    content = {
        "tagged": lambda: merge(tag(ranks)),
        "by process": lambda: merge(ranks),
        "by process, reversed": lambda: merge(ranks[::-1]),
        "joined by cat": lambda: b"".join(gzip.compress(dump(rank)) for rank in ranks),
    }[form]()
    assert explain(daydream, write(tmp_path, content))[0] == explain(daydream, job)[0]


def test_a_rank_that_lost_launches_keeps_its_gpu(daydream, job, tmp_path):
    ranks = ranks_of(job)
    lost = select(ranks[1], "cuda_runtime")[:20]
    ranks[1]["traceEvents"] = [event for event in ranks[1]["traceEvents"] if event not in lost]
    merged, _ = explain(daydream, write(tmp_path, merge(ranks)))
    (tmp_path / "apart").mkdir()
    assert merged == explain(daydream, write_ranks(tmp_path / "apart", ranks))[0]


def test_ranks_that_cannot_be_told_apart(daydream, job, tmp_path):
    ranks = ranks_of(job)
    for event in select(ranks[1], *GPU_WORK):
        event["pid"] = 0
    assert "folder" in daydream.run("explain", write(tmp_path, merge(ranks)), status=3).stderr


def write_ranks(folder, ranks):
    for number, rank in enumerate(ranks):
        write(folder, rank, f"rank-{number}.json")
    return folder


def test_ranks_with_different_bases(daydream, job, tmp_path):
    ranks = ranks_of(job)
    ranks[1]["baseTimeNanoseconds"] -= 7889238 * 10**3
    shift(ranks[1], 7889238)
    assert explain(daydream, write_ranks(tmp_path, ranks)) == explain(daydream, job)


def test_collectives_without_size_or_group(daydream, job, tmp_path):
    ranks = ranks_of(job)
    for event in merge(ranks)["traceEvents"]:
        if "Collective name" in event.get("args", {}):
            event["args"]["Collective name"] = "coalesced"
            for key in ("In msg nelems", "Out msg nelems", "Group size", "Process Group Name"):
                del event["args"][key]
    answer, clean = explain(daydream, write_ranks(tmp_path, ranks))[0], explain(daydream, job)[0]
    assert answer["measured"] == clean["measured"]
    assert answer["baseline"]["step_us"] == pytest.approx(clean["baseline"]["step_us"], rel=0.001)


def test_other_files_in_a_folder(daydream, job, tmp_path):
    folder = shutil.copytree(job, tmp_path / "job")
    write(folder, {"learning_rate": 0.1, "name": "run"}, "config.json")
    write(folder, [{"name": "loss", "value": 1}], "metrics.json")
    write(folder, {"schema": "1.0.2-chakra", "nodes": [{"id": 1}]}, "execution.json")
    write(folder, b"", "rank-2.json")
    write(folder, b"epoch 1\n", "log.txt")
    (folder / "checkpoints").mkdir()
    answer, warnings = explain(daydream, folder)
    assert answer == explain(daydream, job)[0]
    assert "(4)" in warnings["skipped_files"]
    assert "rank-2.json" in warnings["skipped_files"]
    text = daydream.run("explain", folder).stdout
    assert "rank-2.json" in text and "Warnings" not in text


def test_a_rank_twice_counts_once(daydream, job, tmp_path):
    folder = shutil.copytree(job, tmp_path / "job")
    write(folder, gzip.compress((job / "rank-1.json").read_bytes()), "rank-1.json.gz")
    answer, warnings = explain(daydream, folder)
    assert answer == explain(daydream, job)[0]
    assert "rank-1.json.gz" in warnings["repeated_rank"]


def test_ranks_numbered_by_file_name(daydream, job, tmp_path):
    for name, rank in zip(["9.json", "10.json"], ranks_of(job)):
        del rank["distributedInfo"]
        write(tmp_path, rank, name)
    answer, warnings = explain(daydream, tmp_path)
    assert answer == explain(daydream, job)[0]
    assert "unnumbered_ranks" in warnings


def test_a_corrupt_rank_fails_the_folder(daydream, job, tmp_path):
    packed = bytearray(gzip.compress((job / "rank-1.json").read_bytes()))
    packed[-8] ^= 1
    shutil.copy(job / "rank-0.json", tmp_path)
    write(tmp_path, bytes(packed), "rank-1.json.gz")
    message = daydream.run("explain", tmp_path, status=2).stderr
    assert "rank-1.json.gz" in message
    assert "corrupt" in message


def test_metadata_and_control_bytes_never_reach_the_output(daydream, source, tmp_path):
    document = {"environment": {"TOKEN": "hunter2"}, **load(source), "traceName": "hunter2"}
    for event in select(document, "kernel"):
        event["name"] = "\x1b[2J\x9b" + event["name"]
    path = write(tmp_path, document)
    for words in ([], ["--json"]):
        done = daydream.run("explain", path, "--by", "kernel", *words)
        assert not any(text in done.stdout + done.stderr for text in ("hunter2", "\x1b", "\x9b"))
