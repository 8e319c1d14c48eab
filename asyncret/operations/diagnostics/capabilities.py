"""The capability table: whether a store has each property that safety depends on, and what follows."""

from collections.abc import Awaitable, Callable

from asyncret.coordination.consistency import is_consistency_assumed
from asyncret.coordination.control_directory import PROBES_PREFIX, ControlDirectory
from asyncret.coordination.create_only import probe_create_only
from asyncret.coordination.target import Target, format_control_command
from asyncret.core.quantities import HOUR
from asyncret.operations.diagnostics.checks import Capability
from asyncret.sources.bucket.delete_markers import is_versioned
from asyncret.sources.bucket.guard_probe import probe_conditional_delete
from asyncret.sources.bucket.wave import WAVE_TIMEOUT_SECONDS
from asyncret_backends.conditions import SIGNATURE_LIFETIME_SECONDS
from asyncret_backends.errors import CreateOnlyUnsupported, StoreError

CREATE_ONLY_WRITES = "create-only writes"
CONDITIONAL_DELETES = "conditional deletes"
LISTING_ORDER = "listing order"
SIGNATURE_LIFETIME = "signature lifetime"
CONSISTENCY = "consistency"

Probe = Callable[[Target, ControlDirectory], Awaitable[Capability]]


async def probe_capabilities(target: Target, control: ControlDirectory | None) -> list[Capability]:
    """Return every row of the table. `control` is None if there is no writable control directory."""
    probes: dict[str, Probe] = {
        CREATE_ONLY_WRITES: _probe_create_only_writes,
        CONDITIONAL_DELETES: _probe_conditional_deletes,
        LISTING_ORDER: _probe_listing_order,
        SIGNATURE_LIFETIME: _probe_signature_lifetime,
        CONSISTENCY: _describe_consistency,
    }
    rows = []
    for name, probe in probes.items():
        if control is None:
            rows.append(Capability(name, None, "none", "the probes need a writable control directory"))
            continue
        try:
            rows.append(await probe(target, control))
        except StoreError as error:
            rows.append(Capability(name, None, "none", " ".join(f"the probe failed: {error}".split())))
    return rows


async def _probe_create_only_writes(target: Target, control: ControlDirectory) -> Capability:
    try:
        await probe_create_only(control)
    except CreateOnlyUnsupported:
        detail = "saves and commits are refused; collect is refused without --journal FILE"
        return Capability(CREATE_ONLY_WRITES, False, "probed", detail)
    return Capability(CREATE_ONLY_WRITES, True, "probed", "a second create of a key fails")


async def _probe_conditional_deletes(target: Target, control: ControlDirectory) -> Capability:
    result = await probe_conditional_delete(control.files)
    if result.enforces_condition:
        detail = "collect uses the etag guard"
    elif result.keeps_versions and await is_versioned(target):
        detail = "collect uses the versioned guard"
    else:
        detail = "collect is refused without versioning or --guard recheck"
    return Capability(CONDITIONAL_DELETES, result.enforces_condition, "probed", detail)


async def _probe_listing_order(target: Target, control: ControlDirectory) -> Capability:
    capabilities = control.files.capabilities
    if capabilities.server_probing is None or capabilities.range_listing is None:
        return Capability(LISTING_ORDER, True, "known", "this backend sorts its own listings")
    is_known_unordered = not capabilities.range_listing.uses_ranges
    if await capabilities.server_probing.probe_byte_order(PROBES_PREFIX):
        return Capability(LISTING_ORDER, True, "probed", "byte order; scans are split by key range")
    detail = "byte order is not reliable; scans are split by prefix, which needs no order"
    return Capability(LISTING_ORDER, False, "known" if is_known_unordered else "probed", detail)


async def _probe_signature_lifetime(target: Target, control: ControlDirectory) -> Capability:
    probing = control.files.capabilities.server_probing
    if probing is None:
        return Capability(SIGNATURE_LIFETIME, True, "known", "this backend signs no requests")
    lifetime = await probing.probe_signature_lifetime(PROBES_PREFIX, force=True)
    age = _format_period(lifetime.seconds)
    finding = (
        f"at most {age}" if lifetime.is_enforced else f"over {age}; no request is assumed to take that long"
    )
    expiry = _format_period(control.files.get_lapse_time(WAVE_TIMEOUT_SECONDS))
    detail = f"{finding}; a dead run's wave expires after {expiry}"
    return Capability(SIGNATURE_LIFETIME, lifetime.seconds <= SIGNATURE_LIFETIME_SECONDS, "probed", detail)


async def _describe_consistency(target: Target, control: ControlDirectory) -> Capability:
    probing = control.files.capabilities.server_probing
    limit = probing and probing.get_consistency_limit()
    if not limit:
        return Capability(CONSISTENCY, None, "assumed", "no probe can detect eventual consistency")
    if await is_consistency_assumed(control):
        return Capability(CONSISTENCY, None, "assumed", f"as recorded by an operator, although {limit}")
    command = format_control_command("assume-consistent", control)
    return Capability(CONSISTENCY, False, "known", f"{limit}; collect is refused until: {command}")


def _format_period(seconds: float) -> str:
    return f"{seconds / HOUR:.0f} hours" if seconds > HOUR else f"{seconds / 60:.0f} minutes"
