"""A hook that never fires fails its test."""

import subprocess
import sys
from pathlib import Path

SAMPLE_TESTS = """
import anyio
from tests.support.fake_bucket import FakeBucket

def test_fired(fake_bucket):
    fake_bucket.before("put", "a", lambda: None)
    anyio.run(fake_bucket.put, "a", b"")

def test_unfired_on_fixture(fake_bucket):
    fake_bucket.before("put", "a", lambda: None)

def test_unfired_on_discarded_instance():
    FakeBucket().before("remove", "b", lambda: None)

def test_after_failed_test():
    FakeBucket()
"""


def test_before_with_unfired_hook_fails_only_that_test(tmp_path):
    (tmp_path / "test_sample.py").write_text(SAMPLE_TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-v", str(tmp_path)]
    output = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    assert "2 failed, 2 passed" in output
    assert "test_unfired_on_fixture FAILED" in output
    assert "test_unfired_on_discarded_instance FAILED" in output
    assert "before('remove', 'b')" in output
