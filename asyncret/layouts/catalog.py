"""Describes the built-in layouts, for `asyncret layouts` and the manual."""

from dataclasses import dataclass
from typing import Literal

from asyncret.layouts.declaration import load_built_in_spec
from asyncret.layouts.registry import FRAMEWORKS


@dataclass(frozen=True, kw_only=True)
class LayoutSummary:
    """The text fields are those of the declaration's `description`, in Markdown."""

    name: str
    auto: Literal["collects", "collects if confirmed", "suggests"]
    evidence: Literal["run", "source"]  # trained, collected and resumed; or only read from its source
    checkpoint: str
    complete: str
    also_keeps: str
    metrics: str
    run_with: str
    read_from: str


def list_built_in_layouts() -> list[LayoutSummary]:
    summaries = []
    for name, framework in FRAMEWORKS.items():
        can_be_confirmed = framework.confirmed_by or any(
            file.confirms_layout for file in framework.task_files
        )
        summaries.append(
            LayoutSummary(
                name=name,
                auto=("collects if confirmed" if can_be_confirmed else "suggests")
                if framework.suggest_only
                else "collects",
                evidence="run" if framework.verified else "source",
                **load_built_in_spec(name).description.model_dump(),
            )
        )
    return summaries
