"""Creating a control directory: where it belongs, and the check that it hides no outer hold or run."""

from collections.abc import Iterable

from asyncret.coordination import records
from asyncret.coordination.attempts import list_live_runs
from asyncret.coordination.control_directory import IDENTITY_KEY, ControlDirectory, look_up_control_directory
from asyncret.coordination.hold_records import read_holds
from asyncret.coordination.identity import ControlIdentity, find_origin, read_identity, write_identity
from asyncret.coordination.mounts import read_mount_table
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.keys import CONTROL_PREFIX, KeySet, get_parent_prefix
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.layouts.framework import Framework
from asyncret.layouts.search import contains_checkpoint, match_children
from asyncret_backends.errors import AccessDenied
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.store import ObjectStore

MAX_PROBED_NAMES = 20


async def choose_default_root(bucket: ObjectStore, prefix: str, frameworks: Iterable[Framework]) -> str:
    """Return the root for a new control directory of the target `prefix`. In a bucket it is the top level."""
    if bucket.capabilities.file_system is None:
        return ""
    root = await _choose_local_root(bucket, prefix, frameworks)
    # A process that mounts this file system elsewhere cannot see above its mount point.
    mount = (await read_mount_table(bucket)).find_mount(prefix)
    return root if mount is None or root.startswith(mount.prefix) else mount.prefix


async def _choose_local_root(bucket: ObjectStore, prefix: str, frameworks: Iterable[Framework]) -> str:
    """Choose a root outside any task's directory, where one stray file can break a framework's resume."""
    for framework in frameworks:
        # Only the target's own name is matched: listing its ancestors could be very slow.
        if await contains_checkpoint(bucket, framework, match_children(framework, [prefix])):
            return get_parent_prefix(get_parent_prefix(prefix))
    is_task = await _is_task_directory(PrefixedStore(bucket, prefix), frameworks)
    return get_parent_prefix(prefix) if is_task else prefix


async def _is_task_directory(store: ObjectStore, frameworks: Iterable[Framework]) -> bool:
    entries, prefixes = await store.list_children("")
    for framework in frameworks:
        matches = match_children(framework, prefixes, (entry.key for entry in entries))
        if await contains_checkpoint(store, framework, matches[:MAX_PROBED_NAMES]):
            return True
    return False


async def create_control_directory(bucket: ObjectStore, root: str) -> list[RunWarning]:
    """Create a control directory at `root`, or adopt the copy that is there. Returns warnings.

    Raises:
        RetentionRefused: A hold or a run in an outer control directory uses `root`.
    """
    control = ControlDirectory(bucket, root)
    if not await _exists(control):
        return await _claim_location(control, copied_identity=None)
    identity = await read_identity(control)
    if not identity.locations:
        await write_identity(control, identity)
    elif await find_origin(control):
        return await _claim_location(control, copied_identity=identity)
    return []


async def create_control_directory_if_missing(control: ControlDirectory) -> None:
    """Like `create_control_directory`, but never adopts a copy."""
    if not await _exists(control):
        await _claim_location(control, copied_identity=None)


async def _exists(control: ControlDirectory) -> bool:
    return bool(await control.files.list_prefix("", limit=1))


async def _claim_location(
    control: ControlDirectory, *, copied_identity: ControlIdentity | None
) -> list[RunWarning]:
    """Write `control.json`, unless an outer hold or run uses the root. Returns warnings."""
    await _require_unused_root(control)
    await write_identity(control, copied_identity or ControlIdentity())
    # Holders and collectors write to the outer control directory and then look for this one,
    # so at least one side sees the other.
    try:
        return await _require_unused_root(control)
    except RetentionRefused:
        if copied_identity:
            await records.write(control.files, IDENTITY_KEY, copied_identity)
        else:
            await control.files.discard([IDENTITY_KEY])
        raise


async def _require_unused_root(control: ControlDirectory) -> list[RunWarning]:
    """Check the outer control directory of every path at which the root is visible. Returns warnings."""
    bucket = control.bucket
    mounts = await read_mount_table(bucket)
    roots = [control.root, *mounts.find_aliases(control.root)]
    warnings = []
    for root in filter(None, roots):
        denied_root = await _check_outer_control(bucket, root)
        if denied_root is not None:
            denied_url = f"{bucket.url}{denied_root}{CONTROL_PREFIX}"
            warnings.append(RunWarning(WarningCode.OUTER_CONTROL_DIRECTORY_DENIED, url=denied_url))
    if all(mount and mount.is_subtree for mount in map(mounts.find_mount, roots)):
        warnings.append(RunWarning(WarningCode.BIND_MOUNT_SOURCE_HIDDEN, url=control.governed_store.url))
    return warnings


async def _check_outer_control(bucket: ObjectStore, root: str) -> str | None:
    """Raise if an outer hold or run overlaps `root`. Returns the root of any denied control directory."""
    lookup = await look_up_control_directory(bucket, get_parent_prefix(root))
    outer = lookup.control
    if outer is None:
        return lookup.denied_root
    try:
        users = await _describe_users(outer, outer.relativize_key(root))
    except AccessDenied:
        return outer.root
    if users:
        raise RetentionRefused(
            RefusalReason.CONTROL_IN_USE,
            f"{outer.files.url} has {users[0]} on {bucket.url}{root}, which a control directory there would "
            "hide. Release it or let it finish, then try again",
        )
    return lookup.denied_root


async def _describe_users(control: ControlDirectory, prefix: str) -> list[str]:
    """Name each hold and each live run of `control` that overlaps `prefix`."""
    holds = [hold for hold in await read_holds(control) if hold.in_force]
    users = [f"hold {hold.id}" for hold in holds if KeySet(hold.keys).overlaps(prefix[:-1])]
    for run_id, run_prefix in await list_live_runs(control):
        if prefix.startswith(run_prefix) or run_prefix.startswith(prefix):
            users.append(f"run {run_id}")
    return users
