"""daydream-whatif: predictions as reported, the advisor, and the rules' reference pages."""

import re
import shlex
import subprocess

import pytest
from pytest import approx

BACKWARD = "on=gpu phase=backward speedup=2"


def test_an_edit_that_changes_nothing_gives_exactly_one(daydream, generate):
    answer = daydream.json("whatif", generate().path, "scale", "on=gpu", "speedup=1")
    prediction = answer["prediction"]
    assert prediction["speedup"] == prediction["throughput_ratio"] == 1
    assert {key: prediction[key] for key in answer["baseline"]} == answer["baseline"]
    assert prediction["low_us"] <= prediction["step_us"] <= prediction["high_us"]


def test_text_says_when_the_bound_moves(daydream, generate):
    text = daydream.run("whatif", generate().path, "scale", "on=gpu", "speedup=1000").stdout
    assert "x faster" in text.splitlines()[0]
    assert "was bound by GPU work, and is now bound by host work" in text


def test_a_scenario_can_be_passed_back(daydream, generate):
    path = generate().path
    words = ["scale", "name=gemm|conv|it's a", "speedup=2", "scale", "on=host", "speedup=3"]
    answer = daydream.json("whatif", path, *words)
    assert answer["changed"]
    assert shlex.split(answer["scenario"]) == words
    assert daydream.json("whatif", path, answer["scenario"]) == answer
    assert answer["parameters"] == {
        "scale.name": "gemm|conv|it's a",
        "scale.speedup": 2,
        "scale#2.on": "host",
        "scale#2.speedup": 3,
    }


def test_a_miss_is_traced_to_its_phase(daydream, generate):
    words = [generate().path, "--against", generate(scale=BACKWARD).path, "scale"]
    hit = daydream.json("whatif", *words, *BACKWARD.split())["against"]
    assert hit["step_error"] == approx(0, abs=0.01)
    assert hit["in_range"]
    words += ["on=gpu", "phase=backward", "speedup=8"]
    miss = daydream.json("whatif", *words)["against"]
    assert miss["step_error"] < -0.1
    assert not miss["in_range"]
    worst = miss["by_phase"][0]
    assert worst["name"] == "backward"
    assert worst["against"]["gpu_us"] == approx(4 * worst["prediction"]["gpu_us"], rel=0.01)
    assert "outside the range" in daydream.run("whatif", *words).stdout


@pytest.mark.parametrize("workload", ["gpu-bound", "host-bound"])
def test_the_advisors_rows_are_sorted_and_repeatable(daydream, generate, workload):
    path = generate(workload=workload).path
    answer = daydream.json("whatif", path)
    speedups = [row["prediction"]["speedup"] for row in answer["results"]]
    assert speedups == sorted(speedups, reverse=True)
    assert [row["name"] for row in answer["ceilings"]] == ["free GPU", "free host"]
    for row in answer["results"] + answer["ceilings"]:
        assert row["trace"] == str(path)
        assert daydream.json("whatif", path, row["scenario"])["prediction"] == row["prediction"]
    groups = {r["name"]: r["group"] for r in daydream.json("whatif", "--list")["optimizations"]}
    tried = {groups[row["scenario"].split()[0]] for row in answer["results"] + answer["skipped"]}
    assert tried <= {"optimization"}


def test_every_rule_is_listed_and_described(daydream):
    listed = daydream.json("whatif", "--list")
    assert listed["warnings"] == []
    overview = daydream.run("whatif", "--list").stdout
    for rule in listed["optimizations"]:
        assert f"\n  {rule['name']} " in overview
        assert daydream.json("whatif", "--describe", rule["name"])["optimization"] == rule
        text = daydream.run("whatif", "--describe", rule["name"]).stdout
        assert max(map(len, (overview + text).splitlines())) <= 80
        assert all(f"  {parameter['name']}=" in text for parameter in rule["parameters"])


@pytest.mark.slow
def test_the_reference_pages_are_current(daydream, tmp_path):
    script = daydream.source / "scripts" / "write-rule-pages"
    subprocess.run([script, daydream.path("whatif"), tmp_path], check=True)

    def pages(folder):
        return {page.name: page.read_text() for page in folder.iterdir()}

    kept = pages(daydream.source / "docs" / "optimizations")
    assert kept == pages(tmp_path), "run make rule-pages"


BIGGER = """return { api = 1, summary = "s",
  assumptions = { large = { default = 2, error = 0.3 }, small = { default = 1, error = 0.01 } },
  apply = function(graph)
    graph:select { on = "host" }:scale { factor = graph:assume("small"), assumption = "small" }
    graph:select { on = "gpu" }:scale { factor = graph:assume("large"), assumption = "large" }
    graph.samples = 4
    graph:report("node_rate", 5e10, "B/s")
    graph:report("speedup", 99)
    graph:note("made \\27[2J bigger")
    graph:warn("rough", "only a sketch")
  end }"""


def test_all_that_a_rule_says_is_reported(daydream, generate, tmp_path):
    (tmp_path / "bigger.lua").write_text(BIGGER)
    words = [generate().path, "./bigger.lua"]
    answer = daydream.json("whatif", *words, cwd=tmp_path)
    prediction = answer["prediction"]
    assert prediction["speedup"] == approx(0.5, rel=0.02)
    assert prediction["throughput_ratio"] == approx(2, rel=0.02)
    assert prediction["node_rate"] == 5e10
    assert prediction["main_assumption"] == "bigger.large"
    assert "rough" in [warning["code"] for warning in answer["warnings"]]
    text = daydream.run("whatif", *words, cwd=tmp_path).stdout
    assert text.startswith("Throughput: ")
    assert "bigger.large matters most" in text
    assert re.search(r"node rate +50\.0 GB/s", text)
    for said in ("./bigger.lua large=VALUE", "made \\x1b[2J bigger", "only a sketch"):
        assert said in text


def test_the_empty_scenario_changes_nothing(daydream, generate):
    answer = daydream.json("whatif", generate(layers=1).path, "")
    assert (answer["scenario"], answer["prediction"]["speedup"]) == ("", 1)
    assert "results" not in answer
