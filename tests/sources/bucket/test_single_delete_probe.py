"""A key that a batch cannot carry is deleted singly, so the `etag` guard must probe that request too."""

import pytest

from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE


@pytest.mark.parametrize(("character", "is_probed"), [("\x02", True), ("\x85", True), ("é", False)])
def test_collect_of_key_outside_xml_probes_single_deletes(sim, sim_server, character, is_probed):
    sim.load([(f"logs/a{character}", EXPIRED_AGE, b"x")])
    deleted_keys = []
    sim.hook = lambda request: deleted_keys.extend(request.keys if request.operation == "delete" else ())
    cli.run("collect", "s3://bench/logs", "--layout", "files", "--max-age", "7d", server=sim_server)
    assert f"logs/a{character}" in deleted_keys
    assert any(key.endswith("\x01") for key in deleted_keys) == is_probed
