"""Steps, layers and kernel classes, through the commands."""

import json
import re

import pytest


def rows(daydream, trace, by, **options):
    answer = daydream.json("explain", trace, "--by", by, **options)
    return {row["name"]: row for row in answer["breakdown"]}


@pytest.mark.parametrize(
    ("trace", "found", "used"),
    [
        ("kineto/mlp-h100-adam/trace.json.gz", 10, range(1, 10)),  # in one profiler step
        ("kineto/toy-mi250/trace.json.gz", 2, [0]),  # the last is a stub
        ("kineto/vgg13-h100/trace.json.gz", 1, [0]),
        ("kineto/llama-h100-infer-fp16/trace.json.gz", 12, range(2, 12)),  # two cold passes
        ("kineto/cudagraph-2023-hybrid/trace.json.gz", 20, range(1, 19)),
        ("kineto/vllm-b200-1of8/trace.json.gz", 1, [0]),  # its layers repeat, not its steps
        ("nsight/cs336-jsun-rtx3070ti/result.sqlite.gz", 5, range(1, 5)),
        ("nsight/edge-windows-rtx5000ada/result.sqlite.gz", 5, range(2, 5)),  # ranges per layer
    ],
)
def test_default_steps_of_real_traces(daydream, corpus, trace, found, used):
    answer = daydream.json("explain", corpus / trace)["trace"]
    assert (answer["steps_found"], answer["steps_used"]) == (found, list(used))


def test_vgg_work_is_on_leaf_modules(daydream, corpus):
    layers = rows(daydream, corpus / "kineto/vgg13-h100/trace.json.gz", "layer")
    passes = {name: row["forward_us"] + row["backward_us"] for name, row in layers.items()}
    not_leaves = re.compile(r"VGG|Sequential|\(unattributed\)")
    on_leaves = sum(time for name, time in passes.items() if not not_leaves.match(name))
    assert on_leaves >= 0.95 * sum(passes.values())
    weighted = [row for name, row in layers.items() if re.match("Conv2d|Linear", name)]
    assert len(weighted) == 13
    assert all(row["forward_us"] > 0 and row["backward_us"] > 0 for row in weighted)


def test_blocks_are_found_from_kernels_alone(daydream, corpus):
    layers = rows(daydream, corpus / "nsight/nersc-sc23-vit-a100/fp32.sqlite.gz", "layer")
    blocks = [row for name, row in layers.items() if name.startswith("block#")]
    assert len(blocks) == 12
    assert all(row["backward_us"] > row["forward_us"] > 0 for row in blocks)


OWN_CLASSES = json.dumps({"kernels": [{"class": "loss", "match": ["GEMM"]}]}, indent=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_patterns_come_first(daydream, generate, tmp_path, encoding):
    trace = generate(model="transformer").path
    (tmp_path / "kernel-classes.json").write_text(OWN_CLASSES, encoding, newline="\r\n")
    before = rows(daydream, trace, "class")
    after = rows(daydream, trace, "class", env={"DAYDREAM_PATH": tmp_path})
    assert "gemm" not in after
    assert after["loss"]["gpu_us"] >= before["gemm"]["gpu_us"] > 0


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('{"kernels": [\n{"class": "gemm",}]}', "kernel-classes.json:2: not valid JSON"),
        ("", "not valid JSON"),
        ("[]", 'write it as {"kernels"'),
        ('{"kernel": []}', "did you mean 'kernels'"),
        ('{"kernels": {}}', '"kernels" must be a list'),
        ('{"kernels": [["gemm"]]}', 'entry 1 of "kernels": write it as'),
        ('{"kernels": [{"class": "gem", "match": []}]}', "did you mean 'gemm'"),
        ('{"kernels": [{"class": "gemm", "matches": []}]}', "did you mean 'match'"),
        ('{"kernels": [{"class": "gemm", "match": [""]}]}', "each pattern must be a string"),
        ('{"precisions": [{"match": ["x"]}]}', '"precision" must be one of'),
    ],
)
def test_mistakes_in_a_users_patterns(daydream, generate, tmp_path, text, says):
    (tmp_path / "kernel-classes.json").write_text(text)
    done = daydream.run("explain", generate().path, status=2, env={"DAYDREAM_PATH": tmp_path})
    assert says in " ".join(done.stderr.split())


def test_copies_alone_do_not_stand_for_lost_kernels(daydream, generate, tmp_path):
    document = json.loads(generate(workload="gpu-bound", steps=3).path.read_text())
    document["traceEvents"] = [e for e in document["traceEvents"] if e.get("cat") != "kernel"]
    assert any(e.get("cat") == "gpu_memcpy" for e in document["traceEvents"])
    path = tmp_path / "copies.json"
    path.write_text(json.dumps(document))
    assert "kernel launches but no GPU records" in daydream.run("explain", path, status=3).stderr


def test_very_many_small_steps_are_not_all_used(daydream, tmp_path):
    step = {"ph": "X", "cat": "user_annotation", "pid": 1, "tid": 1, "dur": 50}
    events = [{**step, "name": f"ProfilerStep#{i}", "ts": 1000 + 50 * i} for i in range(3000)]
    path = tmp_path / "long.json"
    path.write_text(json.dumps({"traceEvents": events}))
    found = daydream.json("explain", path)["trace"]
    assert (found["steps_found"], len(found["steps_used"])) == (3000, 2000)
