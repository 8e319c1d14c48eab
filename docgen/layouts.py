"""Renders the tables of reference/layouts.md from the built-in declarations."""

import re

from asyncret.layouts.catalog import list_built_in_layouts
from asyncret.layouts.registry import PRECEDENCE_TIERS
from docgen.markdown import render_table

GENERATED_SECTION = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def replace_tables(page: str) -> str:
    """Return `page` with a new table in each of its `<!-- generated: NAME -->` sections."""
    layouts = {f"`{layout.name}`": layout for layout in list_built_in_layouts()}.items()
    tables = {
        "frameworks": render_table(
            ["layout", "checkpoint", "complete when", "also keeps", "`auto`"],
            ([name, item.checkpoint, item.complete, item.also_keeps, item.auto] for name, item in layouts),
        ),
        "metrics": render_table(
            ["layout", "`keep_best` reads"], ([name, item.metrics] for name, item in layouts if item.metrics)
        ),
        "precedence": render_table(
            ["tier", "layouts"],
            (
                [str(index), ", ".join(f"`{name}`" for name in tier)]
                for index, tier in enumerate(PRECEDENCE_TIERS, 1)
            ),
        ),
        "evidence": render_table(
            ["layout", "run with", "read from"],
            ([name, item.run_with or "not run", item.read_from] for name, item in layouts),
        ),
    }
    return GENERATED_SECTION.sub(lambda match: f"{match[1]}\n{tables[match[2]]}\n\n{match[3]}", page)
