"""Renders a report as one self-contained HTML page, which loads no other file and uses no network."""

import base64
import hashlib
from pathlib import Path

import jinja2

from asyncret.core.errors import InvalidInput
from asyncret.core.quantities import format_time
from asyncret.core.sanitize import escape_control_characters
from asyncret.operations.reports.cost import compute_monthly_cost, format_cost, resolve_price
from asyncret.operations.reports.formatting import (
    REASON_DESCRIPTIONS,
    format_policy_versions,
    format_range,
    format_report_outcome,
    format_size,
    format_title,
)
from asyncret.operations.reports.savings import get_reported_bytes, get_saved_bytes, list_savings_notes
from asyncret.operations.reports.stored import StoredReport


def check_html_options(path: Path | None, price: float | None, *, needs_page: bool = True) -> None:
    """Validate `--html` and `--price` up front, since the scan may take minutes."""
    if needs_page and price is not None and path is None:
        raise InvalidInput("--price applies to the HTML page, so add --html FILE")
    resolve_price(price)
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise InvalidInput(f"--html: {path} is not a file in an existing directory")


def write_html(path: Path, stored: StoredReport, price: float | None = None) -> None:
    path.write_text(render_html(stored, price), "utf-8")


def render_html(stored: StoredReport, price: float | None = None) -> str:
    """Return the page. `price` is per GB-month, in any currency."""
    summary = stored.report
    return render_page(
        "page.html",
        title=format_title(summary),
        target=summary["target"],
        price=resolve_price(price),
        stored=stored,
        summary=summary,
        totals=summary["totals"],
        overview=stored.overview,
        removed=get_reported_bytes(summary),
        saved=get_saved_bytes(summary),
        savings_notes=list_savings_notes(summary),
        outcome=format_report_outcome(summary),
        policy_versions=format_policy_versions(stored.policies),
        reason_descriptions=REASON_DESCRIPTIONS,
    )


def render_page(template_name: str, *, title: str, target: str, price: float, **variables: object) -> str:
    """Render a template that extends `base.html`."""
    environment = _create_environment(price)
    script = environment.get_template("page.js").render()
    return environment.get_template(template_name).render(
        title=title,
        target=target,
        price=price,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **variables,
    )


def _create_environment(price: float) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asyncret.operations.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        size=format_size,
        cost=lambda byte_count: format_cost(compute_monthly_cost(byte_count, price)),
        count="{:,}".format,
        time=format_time,
        text=escape_control_characters,
        step=lambda step: "unknown" if step is None else step,
        range=lambda bounds: format_range(bounds[0], bounds[1], " to "),
    )
    return environment
