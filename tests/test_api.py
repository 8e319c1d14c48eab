"""The signature of `asyncret.open`, as editors and type checkers see it."""

import inspect
import subprocess
import sys
from typing import get_args

import pytest

import asyncret
from asyncret.api import LayoutName
from asyncret.config.policy_options import PolicyOptions
from asyncret.layouts.registry import PRECEDENCE_TIERS
from tests.support.launch import ROOT

USER_CODE = """
import asyncret
from asyncret import *

with asyncret.sync.open("s3://bucket", keep_last=3, keep_best={"metric": "loss", "mode": "min"}) as store:
    report: Report = store.plan(details=True)
    with store.hold("run/step-1") as lease:
        lease.confirm()
    store.collect(resum=True)  # error
asyncret.open("s3://bucket", keep_last="3")  # error
asyncret.open("s3://bucket", guard="none")  # error
asyncret.open("s3://bucket", keep_lats=3)  # error
"""


def test_open_spells_out_every_policy_option():
    assert PolicyOptions.__annotations__.keys() <= inspect.signature(asyncret.open).parameters.keys()


def test_layout_name_lists_every_built_in_layout():
    names = {name for tier in PRECEDENCE_TIERS for name in tier}
    assert set(get_args(LayoutName)) == {"auto", "files", "native", *names}


@pytest.mark.integration
def test_mypy_on_user_code_reports_exactly_the_wrong_calls(tmp_path):
    (tmp_path / "user_code.py").write_text(USER_CODE)
    command = [sys.executable, "-m", "mypy", tmp_path / "user_code.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    reported = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    assert reported == {
        number for number, line in enumerate(USER_CODE.split("\n"), 1) if "# error" in line
    }, output
