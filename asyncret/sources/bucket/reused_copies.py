"""Keeps the copies that a run finds in its archive, instead of making them, for as long as new ones.

Such a copy has the age of an earlier archiving, as after an `undo`. A rule that expires the archive could
otherwise delete it together with its original.
"""

from collections.abc import Collection

from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.handshake import synchronize_with_all_collectors
from asyncret.coordination.hold_events import record_hold_event
from asyncret.coordination.hold_manager import HANDSHAKE_TIMEOUT_SECONDS
from asyncret.coordination.hold_records import HoldLabel, generate_hold_id, write_hold
from asyncret.core.errors import RetentionRefused
from asyncret.core.quantities import DAY
from asyncret.sources.bucket.context import ScanContext
from asyncret_backends.types import ObjectInfo

HOLD_LABEL = HoldLabel(reason="archived again")
MIN_HOLD_SECONDS = 60.0  # longer than the handshake
DEFAULT_HOLD_SECONDS = DAY  # for a rule without a max age


async def hold_reused_copies(context: ScanContext, control: ControlDirectory, urls: Collection[str]) -> bool:
    """Hold the copies at `urls` that a rule of this target expires, for the max age of that rule.

    Returns False if a wave may still delete one of them. Otherwise each that exists afterwards stays.
    """
    target_url = context.store.url
    inner_keys = (url.removeprefix(target_url) for url in urls if url.startswith(target_url))
    keys = sorted(key for key in inner_keys if not context.archives.keeps(key))
    if not keys:
        return True
    ttl = max(MIN_HOLD_SECONDS, *(_get_max_age(context, key) for key in keys))
    # Not `HoldManager`, which would give the archive a control directory of its own, closed to this target.
    held_keys = [context.prefix + key for key in keys]
    hold = await write_hold(control, generate_hold_id(), "evidence", held_keys, ttl=ttl, label=HOLD_LABEL)
    await record_hold_event(control, "placed", hold)
    try:
        await synchronize_with_all_collectors(
            control,
            "evidence",
            [context.target.prefix + key for key in keys],
            timeout=HANDSHAKE_TIMEOUT_SECONDS,
        )
    except RetentionRefused:
        return False
    return True


def _get_max_age(context: ScanContext, key: str) -> float:
    rule = context.rules.get_rule(key)
    stored = rule.build_stored_object(ObjectInfo(key, "", 0, 0))
    max_ages = context.policies.max_ages.get(stored.corpus, {})
    return max_ages.get(stored.data_class or rule.data_class) or DEFAULT_HOLD_SECONDS
