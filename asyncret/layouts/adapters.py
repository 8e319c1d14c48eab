"""PEFT adapters. An adapter is a delta, and cannot be loaded without the base model that its file names."""

from asyncret.layouts.framework import State, StateFile
from asyncret.layouts.parsers.common import parse_json_object

ADAPTER_CONFIG_NAME = "adapter_config.json"
MODEL_CONFIG_NAME = "config.json"  # a directory without it cannot be loaded as a base model


def _parse_adapter_config(text: str) -> State:
    base_model = parse_json_object(text).get("base_model_name_or_path")
    if not isinstance(base_model, str | None):
        raise ValueError("base_model_name_or_path is not a path")
    return State(kept=[base_model] if base_model else ())


ADAPTER_CONFIG = StateFile(ADAPTER_CONFIG_NAME, _parse_adapter_config)


def is_adapter_config(key: str) -> bool:
    """An adapter counts in any directory: in a checkpoint of any layout, or as a run's final output."""
    return key.rpartition("/")[2] == ADAPTER_CONFIG_NAME
