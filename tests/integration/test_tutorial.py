"""The `console` blocks of the tutorial and of the README, run in one shell on an unversioned MinIO bucket."""

import os
import re
import subprocess
import sys
from typing import NamedTuple

from tests.support.launch import ROOT

CONSOLE_BLOCK = re.compile(r"^```console\n(.*?)^```", re.MULTILINE | re.DOTALL)
OMITTED_LINES = "..."
SEPARATOR = "=== next command ==="
# Run ids, ages, times, process names and column widths vary between runs.
VARIABLE_TEXT = re.compile(r"\d{8}T[\w.-]+|\d{4}-\d\d-\d\d[\d :T]*|\b\d+(?:\.\d)? ?[dhs]\b|\S+@\S+|--+|\s")
EXPECTED_STEPS = {
    "llama-sft": {1500, 5000, 5500, 6000},  # the best and the last three
    "pretrain": {7000, 7500, 8000},
    "reward-model": {3000, 3500, 4000},
    "vision": {500, 1000, 1500, 2000, 2500, 3000},  # younger than the max age
}


class Example(NamedTuple):
    command: str
    output_lines: list[str]


def parse_examples(page, bucket):
    examples = []
    for line in "".join(CONSOLE_BLOCK.findall(page.read_text())).replace("ckpt/", f"{bucket}/").splitlines():
        if line.startswith("$ "):
            examples.append(Example(re.sub(r" ckpt$", f" {bucket}", line[2:]), []))
        elif line != OMITTED_LINES:
            examples[-1].output_lines.append(line)
    return examples


def run_examples(examples, server, temporary_directory):
    """Assert that each command succeeds, and prints the lines that the page shows."""
    environment = server.env() | {"TMPDIR": str(temporary_directory)}
    environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), environment["PATH"]])
    script = f"\necho '{SEPARATOR}'\n".join(example.command for example in examples)
    result = subprocess.run(
        ["bash", "-e", "-c", script],
        cwd=ROOT,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    assert "refused:" not in result.stdout
    for example, output in zip(examples, result.stdout.split(SEPARATOR), strict=True):
        masked_output = VARIABLE_TEXT.sub("", output)
        missing_lines = [
            line for line in example.output_lines if VARIABLE_TEXT.sub("", line) not in masked_output
        ]
        assert not missing_lines, f"`{example.command}` printed:\n{output}"


def list_steps(keys):
    steps = {}
    for key in keys:
        if match := re.match(r"runs/([\w-]+)/.*(?:checkpoint-|step[-=]?)(\d+)", key):
            steps.setdefault(match[1], set()).add(int(match[2]))
    return steps


def assert_space_was_freed(server, bucket, expected_steps):
    keys = server.keys(bucket, "runs/")
    assert list_steps(keys) == expected_steps
    assert {f"runs/{directory}/train.log" for directory in expected_steps} <= keys
    assert "Status" not in server.client.get_bucket_versioning(Bucket=bucket)


def test_tutorial_commands_free_space_without_refusal(minio_server, tmp_path):
    examples = parse_examples(ROOT / "docs/getting-started/tutorial.md", "tutorial")
    run_examples(examples, minio_server, tmp_path)
    assert_space_was_freed(minio_server, "tutorial", EXPECTED_STEPS | {"pretrain": {2000, 7000, 7500, 8000}})


def test_readme_commands_free_space_without_refusal(minio_server, tmp_path):
    setup = [Example("python examples/sample_bucket.py readme", []), Example('cd "$TMPDIR"', [])]
    run_examples(setup + parse_examples(ROOT / "README.md", "readme"), minio_server, tmp_path)
    assert_space_was_freed(minio_server, "readme", EXPECTED_STEPS)
