"""Reading, changing and writing trace files, for the tests of import."""

import json
from decimal import Decimal

GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
GPU_SIDE = (*GPU_WORK, "cuda_runtime", "ac2g")


def load(path):
    """Times are read exactly, so that arithmetic on them adds no rounding."""
    return json.loads(path.read_text(), parse_float=Decimal)


def dump(document, **options):
    return json.dumps(document, default=float, **options).encode()


def select(document, *categories, name=""):
    found = [
        event
        for event in document["traceEvents"]
        if event.get("cat") in categories and event["name"].startswith(name)
    ]
    assert found
    return sorted(found, key=lambda event: event["ts"])


def drop(document, *categories):
    document["traceEvents"] = [e for e in document["traceEvents"] if e.get("cat") not in categories]


def shift(document, microseconds):
    for event in document["traceEvents"]:
        if "ts" in event:
            event["ts"] += microseconds


def explain(daydream, path, *words, **options):
    """The answer without its warnings, and those by code."""
    answer = daydream.json("explain", path, "--by", "op", *words, **options)
    warnings = {warning["code"]: warning["message"] for warning in answer.pop("warnings")}
    answer["trace"].pop("path", None)
    return answer, warnings


def write(folder, content, name="trace.json"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else dump(content))
    return path
