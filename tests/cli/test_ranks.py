"""Several ranks as one graph."""

import gzip
import json
import shutil

import pytest

TRANSFERS = """return { api = 1, apply = function(graph)
  local collectives = graph:select { class = "communication" }
  graph:report("transfer", collectives:sum() / graph.step_count / #graph.ranks / us, "us")
  graph:report("unjoined", #collectives:filter(function(task) return task.collective.whole end))
end }"""


def transfers(daydream, tmp_path, *words):
    rule = tmp_path / "transfers.lua"
    rule.write_text(TRANSFERS)
    return daydream.json("whatif", *words, rule)


def test_waiting_for_a_slow_rank_is_not_transfer(daydream, generate, tmp_path):
    even = generate(ranks=4)
    uneven = generate(ranks=4, scale="rank=1 on=gpu speedup=0.5", clock_offset_us=5000)
    before = transfers(daydream, tmp_path, even.path)["prediction"]
    after = transfers(daydream, tmp_path, uneven.path)["prediction"]
    assert after["unjoined"] == 0
    assert after["transfer"] < 2.1 * before["transfer"]
    assert after["step_us"] == pytest.approx(uneven.step_us, rel=0.01)
    cured = daydream.json("whatif", uneven.path, "scale", "rank=1", "on=gpu", "speedup=2")
    assert cured["prediction"]["step_us"] == pytest.approx(even.step_us, rel=0.02)


@pytest.mark.parametrize(
    ("name", "steps", "step_us"),
    [
        ("nanogpt-h100-8ranks", "1-2", 45199.1),
        ("dlrm-v100-8ranks", "0-0", 16007.8),
        ("resnet50-mi300-ddp-4ranks-merged", "1-2", 45260),
    ],
)
def test_real_ranks_replay_as_one_graph(daydream, corpus, tmp_path, name, steps, step_us):
    answer = transfers(daydream, tmp_path, corpus / "kineto" / name, "--steps", steps)
    assert answer["replay"]["step_us"] == pytest.approx(step_us, rel=0.03)
    assert answer["prediction"]["unjoined"] == 0


def test_a_shifted_clock_changes_nothing(daydream, corpus, tmp_path):
    original = corpus / "kineto" / "dlrm-v100-8ranks"
    shifted = tmp_path / "ranks"
    shifted.mkdir()
    for path in original.glob("rank-*"):
        shutil.copyfile(path, shifted / path.name)
    document = json.loads(gzip.decompress((shifted / "rank-3.json.gz").read_bytes()))
    for event in document["traceEvents"]:
        event["ts"] = event.get("ts", 0) + 5000
    (shifted / "rank-3.json.gz").write_bytes(gzip.compress(json.dumps(document).encode()))
    before, after = daydream.json("explain", original), daydream.json("explain", shifted)
    for part in ("replay", "baseline"):
        assert after[part]["step_us"] == pytest.approx(before[part]["step_us"], rel=0.01)


def test_missing_ranks_get_a_warning(daydream, corpus):
    answer = daydream.json("explain", corpus / "kineto" / "dlrm-v100-8ranks" / "rank-0.json.gz")
    assert "missing_ranks" in [warning["code"] for warning in answer["warnings"]]
