"""CEL expressions in `keep_if`: validation when they are loaded, and evaluation."""

import pytest

from asyncret import InvalidInput
from asyncret.policy.expressions import MAX_EXPRESSION_LENGTH, MAX_NESTING_DEPTH
from asyncret.policy.keep_if import check_keep_if
from tests.support.fake_bucket import DAY, build_policy

pytestmark = pytest.mark.anyio


def build_keep_if_config(expression, layout="torch-dcp"):
    rule = {"match": "**", "layout": layout, "corpus": "swarm", "data_class": "preview"}
    return {"rules": [rule | {"keep_if": expression}], "policies": [build_policy()]}


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ('age > duration("6months")', "not a duration"),
        ('age > duration("1h30minutes")', "not a duration"),
        ('age > duration("6" + "months")', "plain quoted text"),
        ('age > duration //\n("6months")', "plain quoted text"),
        ("true || stpe > 3", "did you mean 'step'"),
        ('key.startswith("a")', "did you mean 'startsWith'"),
        ("age > 30", "write a duration as"),
        ('step == "100"', 'step is a number, and "100" is text'),
        ("task == 5", "task is text, and 5 is a number"),
        ('"100" != step', '"100" is text, and step is a number'),
        ('age == "30d"', "write a duration as"),
        ('step % 1000 == "0"', "step % 1000 is a number"),
        ("int(task) == key", "key is text"),
        ('task == "a" && !(size > 0 && step == "1")', "step is a number"),
        ('true ? true : step > "1"', "step is a number"),
        ("true || key + 1 == key", "cannot be evaluated"),
        ('step in [100, "200"]', "one of those is text"),
        ('step in {"100": true}', "one of those is text"),
        ('["100"].exists(each, each == step)', "each is text, and step is a number"),
        ('step // a comment with a "\n == "1"', "step is a number"),
        ("task == null", 'never null; where there is none, it is ""'),
        ('class in ["native-resume"]', "did you mean 'native_resume'"),
        ('key.matches("(")', "not a valid regex"),
        ("size", "not a condition"),
        ("size >", "not a CEL expression"),
        ("(" * (MAX_NESTING_DEPTH + 1) + "true" + ")" * (MAX_NESTING_DEPTH + 1), "nest"),
        ("true" + " " * MAX_EXPRESSION_LENGTH, "characters"),
    ],
)
def test_invalid_expression_is_refused_when_loaded(expression, message):
    with pytest.raises(InvalidInput, match=f"^field: .*{message}"):
        check_keep_if(expression, "field")


@pytest.mark.parametrize(
    ("expression", "expected_keys"),
    [
        ('age < duration("6mo")', {"a"}),
        ("age < duration('200d')", {"a"}),
        ('age < duration("4800h30m")', {"a"}),
        ("""key == 'duration("6months")' || key == "b" """, {"b"}),
        ('["a", "b"].exists(name, name == key)', {"a", "b"}),
        ("[1].exists(task, task == size) && size == 1.0 && size in [1u]", {"a", "b"}),
        ("step in [null, 5] && step == null && key == 'a' && class > 'a'", {"a"}),
        ("key == 'b' || key == 'step == \"1\" || ('", {"b"}),
        ("type(step) == null_type && (size > 0 ? key : task) in {'a': 1}", {"a"}),
        ("(" * MAX_NESTING_DEPTH + "false" + ")" * MAX_NESTING_DEPTH, set()),
        (" || ".join(['key == "a"'] * 140), {"a"}),
    ],
)
async def test_keep_if_keeps_the_objects_for_which_it_is_true(fake_bucket, expression, expected_keys):
    fake_bucket.add("a", b"x", age=100 * DAY)
    fake_bucket.add("b", b"x", age=300 * DAY)
    await fake_bucket.collect(config=build_keep_if_config(expression, "files"))
    assert fake_bucket.get_data_keys() == expected_keys


async def test_keep_if_on_a_step_keeps_that_whole_checkpoint_beside_the_latest(fake_bucket):
    for step in 1, 2, 3:
        fake_bucket.add_dcp_checkpoint(f"t/step-{step}", age=(40 - step) * DAY)
    await fake_bucket.collect(config=build_keep_if_config("step == 1"))
    assert fake_bucket.get_prefixes() == {"t/step-1", "t/step-3"}
    assert len(fake_bucket.get_data_keys()) == 6


@pytest.mark.parametrize("expression", ["step > 3", "int(key) < 1", "1 / (size - 1) == 7"])
async def test_keep_if_that_fails_keeps_the_object(fake_bucket, expression):
    fake_bucket.add("a", b"x", age=100 * DAY)
    report = await fake_bucket.collect(config=build_keep_if_config(expression, "files"))
    assert fake_bucket.get_data_keys() == {"a"}
    assert report.groups[0].detail == "keep_if could not be evaluated"
