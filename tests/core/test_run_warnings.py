"""Typed warnings: their templates, their call sites and their serialization."""

import ast
import pickle
from pathlib import Path
from string import Formatter

import asyncret
from asyncret.core.report import Report
from asyncret.core.run_warnings import RunWarning, WarningCode


def find_constructor_calls():
    for path in Path(asyncret.__file__).parent.rglob("*.py"):
        source = path.read_text()
        if "RunWarning(" in source:
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Call) and ast.unparse(node.func) == "RunWarning":
                    yield f"{path}:{node.lineno}", node


def test_every_code_is_used_with_the_fields_of_its_template():
    """A misnamed field would otherwise raise only when a rare warning is rendered, after the deletes."""
    used_codes = set()
    for location, call in find_constructor_calls():
        code = WarningCode[call.args[0].attr]
        used_codes.add(code)
        expected = {name for _, name, _, _ in Formatter().parse(code.value) if name}
        keywords = {keyword.arg for keyword in call.keywords}
        if None in keywords:  # `**fields`
            assert keywords - {None} <= expected, location
        else:
            assert keywords == expected, location
    assert used_codes == set(WarningCode)


def test_report_with_exception_in_warning_survives_pickling():
    class UnpicklableError(Exception):
        pass

    warning = RunWarning(WarningCode.EXPIRED_RUN_KEPT, run_id="march", error=UnpicklableError("no journal"))
    report = pickle.loads(pickle.dumps(Report(target="s3://bucket", at=0, typed_warnings=[warning])))
    assert report.typed_warnings == [warning]
    assert report.warnings == report.as_json()["warnings"] == ["run march is kept: no journal"]


def test_warnings_with_same_fields_in_any_order_are_equal():
    first = RunWarning(WarningCode.DELETE_FAILED, key="a", error="denied")
    second = RunWarning(WarningCode.DELETE_FAILED, error="denied", key="a")
    assert {first} == {second}


def test_render_lines_with_newline_and_braces_in_field_returns_one_line():
    warning = RunWarning(WarningCode.EMPTY_TARGET, url="a\n[[layouts]]\n{url}")
    assert warning.render_lines() == ["a\n[[layouts]]\n{url} holds no objects"]
