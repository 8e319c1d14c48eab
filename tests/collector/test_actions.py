"""A new action is one class and one registry entry. This one goes through planning, resuming and undo."""

import pytest

from asyncret import JournalError
from asyncret.collector import run_journal
from asyncret.collector.actions.base import Action
from asyncret.collector.actions.registry import ACTIONS
from asyncret.collector.model import ObjectKind
from tests.support.fake_bucket import DAY, EXPIRED_AGE

pytestmark = pytest.mark.anyio

DCP_OPTIONS = {"layout": "torch-dcp", "max_age": "20d"}


class CopyAction(Action):
    """Copies a checkpoint's files to `archive/` before it deletes them."""

    name = "copy"
    kinds = frozenset({ObjectKind.CHECKPOINT})
    is_undoable = False

    async def apply(self, wave, entries, parameters):
        store = self.require_store_session(wave).store
        for entry in entries:
            if blob := await store.get(entry.key):  # None if it was deleted after revalidation
                await store.put(f"archive/{entry.key.replace('/', '_')}", blob.body)
        return await wave.delete(entries)


@pytest.fixture
def register_action():
    original_actions = list(ACTIONS)
    yield lambda action: ACTIONS.insert(0, action)
    ACTIONS[:] = original_actions


@pytest.fixture
def bucket(versioned_bucket):
    """Step 1 has expired, steps 2 and 3 have not, and step 4 is the latest."""
    for step, age in (1, EXPIRED_AGE), (2, 10 * DAY), (3, 3 * DAY), (4, 2 * DAY):
        versioned_bucket.add_dcp_checkpoint(f"run/step-{step}", age=age)
        for name in "optimizer_a.pt", "optimizer_b.pt":
            versioned_bucket.add(f"run/step-{step}/{name}", b"state", age=age)
    return versioned_bucket


def list_keys(bucket, prefix):
    return {key for key in bucket.get_data_keys() if key.startswith(prefix)}


async def test_action_before_delete_takes_precedence_and_is_not_undone(bucket, register_action):
    register_action(CopyAction())
    bodies = {key: (await bucket.get(key)).body for key in list_keys(bucket, "run/step-1/")}

    report = await bucket.collect("r", **DCP_OPTIONS)

    assert report.action_counts == {"copy": 5}
    assert bucket.removed[0] == "run/step-1/.metadata"
    for key, body in bodies.items():
        assert (await bucket.get(f"archive/{key.replace('/', '_')}")).body == body
    async with bucket.open() as store:
        assert (await store.undo("r")).restored == 0
    assert list_keys(bucket, "run/step-1/") == set()


async def test_plan_without_new_action_stays_in_format_1(bucket, register_action):
    register_action(CopyAction())
    await bucket.collect("r", layout="files", max_age="20d", include_checkpoints=True)
    planned, *outcomes = await bucket.read_journal("r")
    assert planned["format"] == 1
    assert {len(row) for row in planned["units"]} == {7}
    assert [(entry["op"], "action" in entry) for entry in outcomes] == [("deleted", False)] * 5


async def test_resume_with_unknown_action_is_refused(bucket, register_action):
    register_action(CopyAction())
    await bucket.collect("r", **DCP_OPTIONS, dry_run=True)
    del ACTIONS[0]
    with pytest.raises(JournalError, match="unknown action 'copy'"):
        await bucket.collect("r", **DCP_OPTIONS)
    assert bucket.removed == []


async def test_resume_by_reader_of_format_1_only_is_refused(bucket, register_action, monkeypatch):
    register_action(CopyAction())
    await bucket.collect("r", **DCP_OPTIONS, dry_run=True)
    monkeypatch.setattr(run_journal, "SUPPORTED_FORMATS", (1,))
    with pytest.raises(JournalError, match="journal format 2"):
        await bucket.collect("r", **DCP_OPTIONS)
    assert bucket.removed == []
