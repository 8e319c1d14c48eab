"""The `schema` and `completion` commands."""

import json

import jsonschema
import pytest

from tests.support.cli import run
from tests.support.fake_bucket import build_policy


def test_schema_accepts_valid_config_and_rejects_misspelled_field():
    schema = json.loads(run("schema").stdout)
    rule = {"match": "**", "layout": "auto", "corpus": "swarm", "keep_if": "step == 1"}
    jsonschema.validate(
        {"keep_runs": "30d", "rules": [rule], "policies": [build_policy(keep_last=3)]}, schema
    )
    with pytest.raises(jsonschema.ValidationError, match="keep_lats"):
        jsonschema.validate({"policies": [build_policy(keep_lats=3)]}, schema)


def test_bash_completion_request_lists_matching_commands():
    assert "_ASYNCRET_COMPLETE=complete_bash" in run("completion", "bash").stdout
    completion_request = {
        "_ASYNCRET_COMPLETE": "complete_bash",
        "COMP_WORDS": "asyncret runs a",
        "COMP_CWORD": "2",
    }
    assert run(env=completion_request).stdout.split() == ["abandon"]
