"""Generates the manual's reference pages from the code. `make docs` writes them.

The output is committed, so that it can be read without building the site.
"""

from pathlib import Path

from docgen import api, cli, layouts

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "docs/reference"


def render_pages() -> dict[Path, str]:
    """Return the up-to-date text of each generated page, by its path."""
    layouts_path = REFERENCE_DIRECTORY / "layouts.md"
    return {
        REFERENCE_DIRECTORY / "cli.md": cli.render_page(),
        REFERENCE_DIRECTORY / "api.md": api.render_page(),
        layouts_path: layouts.replace_tables(layouts_path.read_text("utf-8")),
    }
