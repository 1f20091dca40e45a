"""Nsight Systems and nvprof files through the commands."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

PROCESS = 1 << 24
STEPS = 8
SECRET = "hunter2"


def write_export(path, processes=1):
    """Each step launches one kernel of 600 us, and takes 1 ms."""
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(f"""
            CREATE TABLE StringIds(id, value);
            INSERT INTO StringIds VALUES (0, 'ampere_sgemm_128x64_nn'),
                (1, 'cudaLaunchKernel_v7000'), (2, 'TOKEN={SECRET}');
            CREATE TABLE META_DATA_CAPTURE(value);
            INSERT INTO META_DATA_CAPTURE VALUES ('TOKEN="{SECRET}"');
            CREATE TABLE NVTX_EVENTS(start, end, eventType, text, globalTid);
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME(start, end, globalTid, correlationId, nameId);
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL(start, end, deviceId, streamId, correlationId,
                globalPid, demangledName);
        """)
        for device in range(processes):
            process = (device + 1) * PROCESS
            for step in range(STEPS):
                start = (step + 1) * 1_000_000
                database.execute(
                    "INSERT INTO NVTX_EVENTS VALUES (?, ?, 59, ?, ?)",
                    (start, start + 1_000_000, f"step {step}", process + 1),
                )
                database.execute(
                    "INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (?, ?, ?, ?, 1)",
                    (start + 10_000, start + 15_000, process + 1, step + 1),
                )
                database.execute(
                    "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, ?, 7, ?, ?, 0)",
                    (start + 20_000, start + 620_000, device, step + 1, process),
                )
    return path


@pytest.mark.parametrize("processes", [1, 2])
def test_an_export_gives_its_step_time(daydream, tmp_path, processes):
    answer = daydream.json("explain", write_export(tmp_path / "run.sqlite", processes))
    assert answer["trace"]["format"] == "nsight"
    assert answer["trace"]["ranks"] == processes
    assert answer["trace"]["kernels"] == processes * STEPS
    assert answer["measured"]["step_us"] == pytest.approx(1000)
    assert answer["measured"]["gpu_busy_us"] == pytest.approx(600)
    assert SECRET not in json.dumps(answer)


def test_gzip_and_the_name_change_nothing_and_nothing_is_written(daydream, tmp_path):
    plain = write_export(tmp_path / "run.sqlite")
    original = plain.read_bytes()
    packed = tmp_path / "run.json"
    packed.write_bytes(gzip.compress(original))
    measured = [daydream.json("explain", path)["measured"] for path in (plain, packed)]
    assert measured[0] == measured[1]
    assert plain.read_bytes() == original
    assert set(tmp_path.iterdir()) == {plain, packed}


def test_a_cut_off_export_is_refused(daydream, tmp_path):
    path = write_export(tmp_path / "run.sqlite")
    path.write_bytes(path.read_bytes()[:-5000])
    assert "cut off" in daydream.run("explain", path, status=2).stderr


def test_recorded_exports_give_the_right_counts(daydream, corpus):
    listed = json.loads((corpus / "traces.json").read_text())
    entries = [entry for entry in listed if entry["trace"].startswith("nsight/")]
    assert entries
    for entry in entries:
        counts = daydream.json("explain", corpus / entry["trace"])["trace"]
        for key in ("kernels", "memcpys", "memsets"):
            assert counts[key] == entry[key], (entry["trace"], key)


def test_graphs_recorded_whole_keep_their_time(daydream, corpus):
    path = corpus / "nsight/edge-cuda-graph-a100/compile_ro.sqlite.gz"
    last = daydream.json("explain", path)["trace"]["steps_found"] - 1
    answer = daydream.json("explain", path, "--steps", f"0-{last}")
    assert answer["measured"]["gpu_busy_us"] * (last + 1) == pytest.approx(7.8e6, rel=0.01)


@pytest.mark.parametrize(
    "name",
    [
        "edge-no-kernels-and-nsys-rep/result.sqlite.gz",
        "nvprof-wordlm-v100/net-empty.nvprof.sqlite.gz",
    ],
)
def test_recordings_of_nothing_say_so(daydream, corpus, name):
    assert "no CUDA activity" in daydream.run("explain", corpus / "nsight" / name, status=3).stderr
