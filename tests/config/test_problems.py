"""All the errors of a configuration file are reported together, each with its line."""

import pytest

from asyncret import InvalidInput
from asyncret.config.loader import load_settings

# The comment on a line is the start of its error.
TABLES = """\
guard = "none"  # guard:
keep_run = "9d"  # unknown field 'keep_run'

[[layouts]]
name = "mine"
pattern = "snap-{step}"
markr = "DONE"  # layouts[0]: unknown field 'markr'

[[rules]]
match = "a/**"
layout = "mine"
keep_if = '''step >  # rules[0].keep_if:
[[rules]]
'''
keep_lats = 3  # rules[0]: unknown field 'keep_lats'; did you mean 'keep_last'?
"max_age" = "6m"  # rules[0].max_age:
colour = "é"  # rules[0]: unknown field 'colour'

[[policies]]
corpus = "swram"  # policies[0].corpus:
version = "1"
[policies.max_age_seconds]  # policies[0].max_age_seconds.vector: is required
native_resume = "7"  # policies[0].max_age_seconds.native_resume:
raw_evidence = "keep"
previw = "keep"  # policies[0].max_age_seconds: unknown field 'previw'
operational_log = "keep"

[[rules]]  # rules[1].match: is required
max_age = "1d"

[[rules]]
match = "**"
keep_best.metric = "loss"
keep_best.mode = "low"  # rules[2].keep_best.mode:

[[rules]]
match = "logs/**"  # rules[3] ('logs/**') can never apply
layout = "files"
keep_last = 1  # rules[3].keep_last:

[[rules]]
match = "/b"  # rules[4].match:
layout = "hugingface"  # rules[4].layout:
"""
INLINE_TABLES = """\
rules = [
  { match = "a/**", max_age = "soon" },  # rules[0].max_age:

  "b/**",  # rules[1]:
  { match = "**", keep_last = 0 },  # rules[2].keep_last:
]
[policies]  # policies: is not an array of tables
"""


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
@pytest.mark.parametrize("text", [TABLES, INLINE_TABLES], ids=["tables", "inline"])
def test_every_error_is_reported_with_its_line(tmp_path, text, newline, encoding):
    path = tmp_path / "a.toml"
    path.write_text(text, encoding, newline=newline)
    lines = enumerate(text.splitlines(), 1)
    expected = [f"  line {number}: {line.partition('  # ')[2]}" for number, line in lines if "  # " in line]
    with pytest.raises(InvalidInput) as error:
        load_settings(path, None, None, {})
    heading, *messages = str(error.value).splitlines()
    assert [message[: len(start)] for message, start in zip(messages, expected, strict=True)] == expected
    assert heading == f"{path} has {len(expected)} errors:"


def test_errors_of_a_mapping_are_reported_together_without_lines():
    with pytest.raises(InvalidInput, match=r"has 2 errors:\n  guard: .*\n  rules\[0\].max_age: "):
        load_settings({"guard": "none", "rules": [{"match": "**", "max_age": "soon"}]}, None, None, {})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('layout = "FILES"', "did you mean 'files'"),
        ("KEEP_LAST = 3", "did you mean 'keep_last'"),
        ('keep_last = "3"', "without quotes"),
        ("keep_last =\xa03", r"line 3.*'keep_last =\\xa03'"),
    ],
)
def test_error_of_a_typed_or_pasted_value_names_its_cause(tmp_path, line, message):
    path = tmp_path / "a.toml"
    path.write_text(f'[[rules]]\nmatch = "**"\n{line}\n', "utf-8")
    with pytest.raises(InvalidInput, match=message):
        load_settings(path, None, None, {})
