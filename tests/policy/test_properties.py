"""Properties that hold over random buckets, and over many successive collections."""

import random
from datetime import UTC, datetime

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.layouts import listings
from tests.layouts.listings import build_each, build_files, get_keep_reasons, populate_bucket
from tests.support.fake_bucket import DAY, HOUR, FakeBucket

pytestmark = pytest.mark.anyio

KEEP_RULES = st.one_of(
    *(
        st.fixed_dictionaries({f"keep_{name}": st.integers(1, 4)})
        for name in ("last", "hourly", "daily", "weekly", "monthly", "every")
    ),
    st.just({"keep_best": {"metric": "eval_loss", "mode": "min"}}),
)


LIMITS = st.fixed_dictionaries(
    {"max_age": st.sampled_from(["keep", "1h", "7d"])},
    optional={
        "max_checkpoints": st.integers(1, 4),
        "max_bytes": st.integers(1, 30_000),
        "idle_after": st.just("5d"),
    },
)


SAVES = st.dictionaries(
    st.tuples(st.sampled_from("abc"), st.integers(1, 12)),
    st.tuples(st.integers(0, 1000), st.integers(0, 4), st.integers(1, 12)),
    min_size=4,
    max_size=16,
)


def build_random_bucket(saves):
    fake_bucket = FakeBucket()
    for (task, step), (hours, defect, best) in saves.items():
        if task == "c":
            objects = listings.build_deepspeed(f"c/global_step{step}", ranks=min(defect, 2))
        else:
            objects = listings.build_trainer(
                f"{task}/checkpoint-{step}", f"a/checkpoint-{best}", defect != 1, loss=best
            )
        populate_bucket(
            fake_bucket, dict(list(objects.items())[: 3 if defect == 0 else None]), age=hours * HOUR + 10
        )
    return fake_bucket


async def get_eligible_keys(fake_bucket, options):
    decisions = (await fake_bucket.plan(layout="auto", **options)).decisions
    return {key for key, reason in decisions.items() if reason == "eligible"}


@settings(max_examples=150)
@given(SAVES, LIMITS, KEEP_RULES, KEEP_RULES, st.integers(0, 1000))
def test_adding_a_keep_rule_or_a_hold_never_deletes_more(saves, limits, first_rule, second_rule, key_index):
    async def check_monotonicity():
        fake_bucket = build_random_bucket(saves)
        options = {}
        before = None
        for added_options in limits, first_rule, second_rule:
            options = added_options | options
            after = await get_eligible_keys(fake_bucket, options)
            assert before is None or after <= before
            before = after
        async with fake_bucket.open() as store:
            keys = sorted(fake_bucket.get_data_keys())
            await store.add_hold(keys[key_index % len(keys)], kind="evidence")
        assert await get_eligible_keys(fake_bucket, options) <= before

    anyio.run(check_monotonicity)


# The objects that a layout writes on `day`, with its state files. The disturbance tests cover every layout.
DAILY_CHECKPOINT_BUILDERS = {
    "torch-dcp": lambda day: listings.build_dcp(f"run/step-{day}", ".metadata"),
    "huggingface": lambda day: listings.build_trainer(
        f"run/checkpoint-{day}", f"run/checkpoint-{day - day % 10 or day}"
    ),
    "accelerate": lambda day: listings.build_accelerate(f"run/step_{day}"),
    "lightning": lambda day: build_files("run", f"epoch=0-step={day}-loss=0.{day}.ckpt", "last.ckpt"),
    "orbax": lambda day: listings.build_orbax(f"run/{day}"),
    "deepspeed": lambda day: (
        listings.build_deepspeed(f"run/global_step{day}") | {"run/latest": b"global_step%d" % day}
    ),
    "megatron": lambda day: (
        listings.build_megatron(f"run/iter_{day:07}") | {"run/latest_checkpointed_iteration.txt": b"%d" % day}
    ),
    "nemo": lambda day: build_each(
        listings.build_nemo,
        listings.format_nemo_path(1 / day, day),
        listings.format_nemo_path(1 / day, day, "-last"),
    ),
    "tensorflow": lambda day: (
        listings.build_tensorflow(f"run/ckpt-{day}")
        | {"run/checkpoint": listings.build_tensorflow_state(f"ckpt-{day}")}
    ),
    "ray-train": lambda day: (
        build_files(f"run/{listings.format_ray_name(day)}", "model.pt")
        | {"run/checkpoint_manager_snapshot.json": listings.build_ray_snapshot(day)}
    ),
}


@pytest.mark.integration
@pytest.mark.parametrize("layout", ["torch-dcp", "accelerate"])
@pytest.mark.integration
async def test_daily_collections_for_a_year_leave_what_the_policy_selects(fake_bucket, layout):
    keep_rules = {"keep_last": 3, "keep_daily": 7, "keep_weekly": 5, "keep_monthly": 6, "keep_every": 100}
    dates = {}
    for day in range(1, 366):
        populate_bucket(fake_bucket, DAILY_CHECKPOINT_BUILDERS[layout](day), age=2 * HOUR)
        dates[day] = datetime.fromtimestamp(fake_bucket.time, UTC)
        report = await fake_bucket.collect(layout=layout, **keep_rules)
        fake_bucket.time += DAY
    sundays = [day for day, date in dates.items() if date.isoweekday() == 7 or day == 365]
    month_ends = [day for day in dates if day == 365 or dates[day + 1].day == 1]
    kept_steps = {row.step for row in report.checkpoints if row.reason != "eligible"}
    assert kept_steps == {*range(359, 366), *sundays[-5:], *month_ends[-6:], 100, 200, 300}
    assert len(fake_bucket.get_prefixes()) == len(kept_steps)


@pytest.mark.parametrize("rule", [{"keep_last": 2}, {"max_checkpoints": 2}])
@pytest.mark.parametrize("layout", DAILY_CHECKPOINT_BUILDERS)
async def test_checkpoint_count_with_failed_saves_and_size_changes_is_bounded(fake_bucket, layout, rule):
    generator = random.Random(1)
    counts = []
    for day in range(1, 60):
        objects = list(DAILY_CHECKPOINT_BUILDERS[layout](day).items())
        if generator.random() < 0.2:
            objects = objects[: generator.randint(1, len(objects))]
        scale = generator.choice([1, 1, 1, 5])
        populate_bucket(
            fake_bucket, {key: body * scale if body[:1] == b"x" else body for key, body in objects}, age=600
        )
        counts.append(len(get_keep_reasons(await fake_bucket.collect(layout=layout, **rule))))
        fake_bucket.time += DAY
    series_count = 2 if layout == "nemo" else 1
    assert max(counts) <= 7 * series_count
    assert min(counts[-10:]) <= 4 * series_count
