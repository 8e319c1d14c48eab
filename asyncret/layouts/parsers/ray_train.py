"""Parses Ray Train's `checkpoint_manager_snapshot.json` and a Tune trial's `result.json`."""

from contextlib import suppress

from asyncret.layouts.framework import CheckpointName, Metrics, State
from asyncret.layouts.parsers.common import (
    extract_numbers,
    parse_checkpoint_name,
    parse_json_object,
)


def parse_snapshot(text: str) -> State:
    data = parse_json_object(text)
    results = data["checkpoint_results"]
    if not isinstance(results, list):
        raise ValueError("checkpoint_results is not a list")
    latest_result = data.get("latest_checkpoint_result")
    latest = [latest_result] if latest_result else []
    metrics_of: dict[CheckpointName, Metrics] = {
        parse_checkpoint_name(result["checkpoint_dir_name"]): extract_numbers(result.get("metrics") or {})
        for result in (*latest, *results)
    }
    pending_results = data.get("pending_training_results") or ()
    pending = [parse_checkpoint_name(result["checkpoint_dir_name"]) for result in pending_results]
    resume = [parse_checkpoint_name(result["checkpoint_dir_name"]) for result in latest]
    return State(resume=resume, listed=[*metrics_of, *pending], metrics_of=metrics_of)


def parse_results(text: str) -> State:
    """Each line is one result. The file is a log that is copied while it grows, so skip invalid lines."""
    metrics_of: dict[CheckpointName, Metrics] = {}
    for line in text.split("\n"):
        with suppress(ValueError):
            result = parse_json_object(line)
            # Only function trainables record the name, which is null in a result without a checkpoint.
            if isinstance(name := result.get("checkpoint_dir_name"), str):
                result.pop("config", None)  # hyperparameters
                metrics_of.pop(name, None)  # a restored trial can reuse a name, which is then the latest
                metrics_of[name] = extract_numbers(result)
    # The experiment's state is uploaded with this file, so a restore resumes from about the last one here.
    return State(resume=list(metrics_of)[-1:], metrics_of=metrics_of)
