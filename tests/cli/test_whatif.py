"""daydream-whatif: predictions as reported, the advisor, and the rules' reference pages."""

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
    assert speedups[0] > 1
    assert [row["name"] for row in answer["ceilings"]] == ["free GPU", "free host"]
    for row in answer["results"] + answer["ceilings"]:
        assert row["trace"] == str(path)
        assert daydream.json("whatif", path, row["scenario"])["prediction"] == row["prediction"]
    groups = {r["name"]: r["group"] for r in daydream.json("whatif", "--list")["optimizations"]}
    tried = {groups[row["scenario"].split()[0]] for row in answer["results"] + answer["skipped"]}
    assert tried == {"optimization"}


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
