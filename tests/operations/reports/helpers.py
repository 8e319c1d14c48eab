"""A target for report tests, one of whose tasks is named with HTML, Jinja and Markdown markup."""

from tests.support.cli import write_files
from tests.support.fake_bucket import DAY, get_dcp_keys

MARKUP = """"><img src=x onerror="document.title='hit'"><script>alert(1)<`|{{ 7*7 }}"""
DCP = "--layout", "torch-dcp", "--max-age", "7d"


def write_two_tasks(directory):
    for task in "llama", MARKUP:
        for step in 1, 2, 3:
            write_files(directory, get_dcp_keys(f"{task}/step-{step}"), (40 - step) * DAY)
    return directory
