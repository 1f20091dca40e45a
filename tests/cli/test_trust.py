"""What an answer says of its own reliability, and questions that no real pair asks."""

from pytest import approx

RULE = """return { api = 1, parameters = { by = {} },
  assumptions = { time = { default = 1, error = 0.001 } },
  apply = function(graph, params)
    graph:assume("time")
    graph:select { on = "gpu" }:scale { factor = params.by, assumption = "time" }
  end }"""


def half_width(answer):
    prediction = answer["prediction"]
    return (prediction["high_us"] - prediction["low_us"]) / 2 / prediction["step_us"]


def test_a_range_widens_with_the_size_of_a_modelled_change(daydream, generate, tmp_path):
    rule, trace = tmp_path / "slower.lua", generate().path
    rule.write_text(RULE)
    small, large = (
        half_width(daydream.json("whatif", trace, rule, f"by={by}")) for by in (1.01, 3)
    )
    exact = half_width(daydream.json("whatif", trace, rule, "by=3", "time=1"))
    assert (exact, small, large) == approx((0.02, 0.04, 0.135), abs=0.005)


def test_a_host_bound_answer_points_to_the_profiler(daydream, generate):
    def points(workload, *words):
        text = daydream.run("whatif", generate(workload=workload).path, *words).stdout
        return "The profiler slows the host" in text

    assert points("host-bound", "amp")
    assert not points("host-bound", "no-profiler", "amp")
    assert not points("gpu-bound", "fused-optimizer")


def test_a_prefetching_pipeline_does_not_hold_back_a_faster_model(daydream, corpus):
    trace = corpus / "nsight/nersc-sc25-vit-h100/fp32.sqlite.gz"
    after = daydream.json("whatif", trace, "amp", "compile", "--steps", "3-8")["prediction"]
    assert after["step_us"] < 1.05 * after["gpu_busy_us"]


def test_ddp_estimates_gradients_with_no_sizes_and_no_optimizer(daydream, corpus):
    answer = daydream.json("whatif", corpus / "kineto/vit-a4000-gpu-only", "ddp", "gpus=8")
    (warning,) = (one for one in answer["warnings"] if one["code"] == "gradients_estimated")
    assert "from the forward kernels" in warning["message"]
    assert answer["prediction"]["speedup"] < 1


def test_one_gpu_waits_for_no_absent_rank(daydream, corpus):
    answer = daydream.json("whatif", corpus / "kineto/recsys-a100-1of8", "ddp", "gpus=1")
    before, after = (answer[key]["critical_path"] for key in ("baseline", "prediction"))
    assert after["communication_us"] < before["communication_us"] / 100


def test_a_graphed_backward_exposes_the_all_reduces(daydream, generate):
    def exposed(scope):
        answer = daydream.json("whatif", generate(ranks=2, bucket_mib=1).path, "cuda-graphs", scope)
        return answer["prediction"]["critical_path"]["communication_us"]

    assert exposed("scope=forward-backward") > 1.5 * exposed("scope=step")


def test_the_range_allows_for_a_slow_gpu_among_many(daydream, generate):
    def above(*words):
        answer = daydream.json("whatif", generate().path, "ddp", "gpus=8", *words)["prediction"]
        return answer["high_us"] / answer["step_us"]

    assert above() > above("pace=1") + 0.01


def test_a_newer_gpu_may_bring_newer_attention(daydream, corpus):
    def warned(folder, name):
        trace = corpus / "nsight" / folder / "bf16.sqlite.gz"
        answer = daydream.json("whatif", trace, "gpu", f"name={name}", "--steps", "3-4")
        return "old_attention" in [one["code"] for one in answer["warnings"]]

    assert warned("nersc-sc23-vit-a100", "h100-nvl")
    assert not warned("nersc-sc25-vit-h100", "h200")
