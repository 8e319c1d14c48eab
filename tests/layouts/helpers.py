"""Loads the listings in `cases/`. Each is model-written, as its `source_kind` says."""

import json
from pathlib import Path

from asyncret.layouts.registry import FRAMEWORKS
from tests.support.fake_bucket import DAY

CASES = {
    path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("cases/*.json"))
}


def add_case_objects(fake_bucket, case):
    for item in case["objects"]:
        body = item["text"].encode() if "text" in item else b"x" * item["size"]
        fake_bucket.add(item["key"], body, age=item["age_days"] * DAY)
    return fake_bucket


def parse_case_options(case):
    """Convert the command-line arguments of `case` to options of `asyncret.open`."""
    pairs = zip(case["arguments"][::2], case["arguments"][1::2], strict=True)
    options = {flag[2:].replace("-", "_"): int(value) if value.isdigit() else value for flag, value in pairs}
    if "keep_best" in options:
        metric, mode, count = options["keep_best"].split(":")
        options["keep_best"] = {"metric": metric, "mode": mode, "count": int(count)}
    if options["layout"] not in (*FRAMEWORKS, "native"):
        options["layout"] = "auto"
    return options
