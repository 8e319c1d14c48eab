"""Writes the generated pages."""

from docgen import render_pages

for path, text in render_pages().items():
    path.write_text(text, "utf-8")
