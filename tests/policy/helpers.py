"""Writes checkpoints to a fake bucket, and lists those that remain after a collection."""

import re

from tests.support.fake_bucket import DAY

FIRST_SAVE_AGE = 60 * DAY
DEFAULT_OPTIONS = {"max_age": "30d", "keep_last": 3, "keep_weekly": 4, "keep_monthly": 6, "keep_best": "auto"}


def add_save(fake_bucket, objects, step, delay=0):
    """Write `objects` as the save of `step`, so that higher steps are later."""
    for key, body in objects.items():
        fake_bucket.add(key, body, age=FIRST_SAVE_AGE - step - delay)


async def collect_steps(fake_bucket, layout="auto", **options):
    """Collect, check that a second run finds nothing, and return the steps that remain."""
    await fake_bucket.collect(layout=layout, **options)
    report = await fake_bucket.plan(layout=layout, **options)
    assert report.totals.eligible == 0
    return {row.step for row in report.checkpoints}


def list_checkpoint_directories(fake_bucket):
    return {
        match[0]
        for key in fake_bucket.get_data_keys()
        if (match := re.match(r".*?(checkpoint-|step-?)[0-9]+", key))
    }
