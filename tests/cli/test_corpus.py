"""Real traces against the corpus's independently computed answers."""

import functools
import json
import re
import statistics

import pytest
from conftest import CORPUS

# The exit status, and a pattern for the true cause.
REFUSED = {
    "cupti-range-no-kernels": (3, r"launch"),
    "xplane-jax-mi300": (2, r"XPlane|XSpace|protobuf"),
    "edge-no-kernels-and-nsys-rep": (3, r"no (CUDA|GPU|kernel)"),
    "net-empty.nvprof.sqlite.gz": (3, r"no (CUDA|GPU|kernel)|empty"),
}


def find_traces():
    """A Kineto folder is one trace, in one file or a file per rank; each database is its own."""
    found = sorted(CORPUS.glob("nsight/*/*.gz"))
    for folder in sorted(path for path in CORPUS.glob("kineto/*") if path.is_dir()):
        files = list(folder.glob("*.gz"))
        found.append(files[0] if len(files) == 1 else folder)
    return [str(path.relative_to(CORPUS)) for path in found]


def read_entries():
    path = CORPUS / "traces.json"
    return {e["trace"]: e for e in json.loads(path.read_text())} if path.exists() else {}


ENTRIES = read_entries()


def is_single_kineto(name):
    return name.startswith("kineto/") and name.endswith(".gz")


def over(names):
    """Databases and folders take longest. With no corpus, one case remains to report the skip."""
    cases = [
        pytest.param(name, marks=[] if is_single_kineto(name) else pytest.mark.slow)
        for name in names
    ]
    return pytest.mark.parametrize("name", cases or ["absent"])


def over_entries_with(key):
    return over(name for name, entry in ENTRIES.items() if key in entry)


@pytest.fixture(scope="module")
def ask(daydream, corpus):
    """Runs a command on an entry's own steps, once."""

    @functools.cache
    def answer(command, name, *words):
        entry = ENTRIES[name]
        steps = ["--step-marker", entry["step_marker"], "--steps", entry["steps"]]
        return daydream.json(command, corpus / name, *words, *steps)

    return answer


@pytest.fixture(scope="module")
def explain_unaided(daydream, corpus):
    return functools.cache(lambda name: daydream.json("explain", corpus / name))


def replay_error(ask, name):
    return abs(ask("explain", name)["replay"]["step_us"] / ENTRIES[name]["step_us"] - 1)


@over(find_traces())
def test_every_trace_is_answered_or_refused_for_its_cause(daydream, corpus, explain_unaided, name):
    refusals = [REFUSED[part] for part in name.split("/") if part in REFUSED]
    if refusals:
        status, cause = refusals[0]
        message = daydream.json("explain", corpus / name, status=status)["error"]["message"]
        assert re.search(cause, message.replace(str(corpus / name), ""), re.IGNORECASE)
    else:
        baseline = explain_unaided(name)["baseline"]
        assert baseline["step_us"] > 0
        parts = sum(baseline["critical_path"].values())
        assert parts == pytest.approx(baseline["step_us"], rel=1e-3)


@over(ENTRIES)
def test_counts_are_exact(ask, name):
    found = ask("explain", name)["trace"]
    for key in ("kernels", "memcpys", "memsets"):
        assert found[key] == ENTRIES[name][key], key


@over(ENTRIES)
def test_measured_times_are_within_a_thousandth(ask, name):
    measured = ask("explain", name)["measured"]
    for key in ("step_us", "gpu_busy_us"):
        assert measured[key] == pytest.approx(ENTRIES[name][key], rel=1e-3), key


@over(ENTRIES)
def test_the_replay_matches_the_recording(ask, corpus, name):
    tolerance = 0.03 if (corpus / name).is_dir() else 0.02
    replay = ask("explain", name)["replay"]
    for key in ("step_us", "gpu_busy_us"):
        assert replay[key] == pytest.approx(ENTRIES[name][key], rel=tolerance), key


@pytest.mark.parametrize("kineto", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_median_replay_is_within_half_a_percent(ask, kineto):
    names = [name for name in ENTRIES if is_single_kineto(name) == kineto]
    assert statistics.median(replay_error(ask, name) for name in names) <= 0.005


def check_free_range(ask, name, side):
    low, high = ENTRIES[name][f"free_{side}_step_us"]
    answer = ask("whatif", name, "scale", f"on={side}", "speedup=1000")
    assert low <= answer["prediction"]["step_us"] <= high


@over_entries_with("free_gpu_step_us")
def test_a_free_gpu_leaves_the_host_work(ask, name):
    check_free_range(ask, name, "gpu")


@over_entries_with("free_host_step_us")
def test_a_free_host_leaves_the_gpu_work(ask, name):
    check_free_range(ask, name, "host")


@over_entries_with("max_unexplained_percent")
def test_little_is_unexplained(ask, name):
    baseline = ask("explain", name)["baseline"]
    percent = 100 * baseline["critical_path"]["unexplained_us"] / baseline["step_us"]
    assert percent <= ENTRIES[name]["max_unexplained_percent"]


@over(name for name in ENTRIES if is_single_kineto(name))
def test_the_step_is_found_with_no_options(explain_unaided, name):
    found = explain_unaided(name)["measured"]["step_us"]
    assert found == pytest.approx(ENTRIES[name]["step_us"], rel=0.1)


def test_amp_and_a_fused_optimizer_shorten_resnet50(daydream, corpus):
    trace = corpus / "kineto/resnet50-v100-workers4/trace.json.gz"
    answer = daydream.json("whatif", trace, "amp", "fused-optimizer")
    assert 0.25 <= answer["prediction"]["gpu_busy_us"] / answer["replay"]["gpu_busy_us"] <= 0.8


@pytest.mark.slow
def test_a_graph_traced_as_a_whole_shows_its_time(explain_unaided):
    answer = explain_unaided("nsight/edge-cuda-graph-a100/compile_ro.sqlite.gz")
    steps = answer["trace"]["steps_found"]
    assert answer["measured"]["gpu_busy_us"] * steps == pytest.approx(7.8e6, rel=0.1)


def test_the_blocks_of_one_pass_are_not_taken_for_steps(daydream, corpus):
    trace = corpus / "nsight" / "nsysai-fastvideo-2gpu" / "mfu_2gpu_before.sqlite.gz"
    assert daydream.json("explain", trace)["trace"]["steps_found"] == 1
