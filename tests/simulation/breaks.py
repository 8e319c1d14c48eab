"""Patches that each break one step of the protocol. With any of them, the simulation must find a violation.

A patch is a tuple `(owner, attribute, wrap)`, where `wrap` maps the original attribute to its replacement.
"""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

from msgspec import structs

from asyncret.collector import wave_runner
from asyncret.collector.actions import purge
from asyncret.collector.archive import archiver
from asyncret.collector.model import DeletionUnit
from asyncret.collector.plan import Plan
from asyncret.collector.run_journal import RunJournal
from asyncret.coordination import handshake, pinned_write
from asyncret.coordination.attempts import AttemptRegistration, is_wave_key
from asyncret.coordination.hold_manager import HoldManager
from asyncret.coordination.lease import Lease
from asyncret.coordination.restore_check import RestoreCheck
from asyncret.coordination.scope_pinner import ScopePinner
from asyncret.operations.undo import key_states, restore
from asyncret.operations.undo.restore import VersionRestorer
from asyncret.operations.undo.session import UndoSession
from asyncret.policy.decision import Decision
from asyncret.policy.protections import Protections
from asyncret.sources.bucket import guard, pipeline, recovery, wave
from asyncret.sources.bucket.noncurrent import NoncurrentEvaluator
from asyncret.sources.bucket.shared_loader import SingleFlightCache
from asyncret.sources.scopes import selection
from asyncret_backends.types import DeleteResult, PutResult
from tests.simulation.actors import (
    hold_after_stale_cleanup,
    hold_all_after_wave_deadline,
    hold_directory,
    hold_evidence,
    restore_after_run,
    restore_under_lease,
    restore_under_timed_hold,
    run_collector,
    run_trainer,
)
from tests.simulation.client import Client
from tests.simulation.versions import undo_random_runs


class Break:
    """One broken step.

    Args:
        violation_pattern: A regular expression that matches the expected violation.
        patches: What to replace.
        is_rare: Finding the violation takes too many schedules for the test suite.
        focus: The fields of `Setup` to fix, so that schedules reach the step.
    """

    def __init__(self, violation_pattern, *patches, is_rare=False, **focus):
        self.violation_pattern = violation_pattern
        self.patches = patches
        self.is_rare = is_rare
        self.focus = focus

    @contextmanager
    def apply_patches(self):
        with ExitStack() as stack:
            for owner, attribute, wrap in self.patches:
                stack.enter_context(patch.object(owner, attribute, wrap(getattr(owner, attribute))))
            yield


def _stub(result):
    return lambda original: lambda *arguments, **options: result


def _stub_async(result):
    async def replacement(*arguments, **options):
        return result

    return lambda original: replacement


def _reverse_result(original):
    return lambda *arguments: original(*arguments)[::-1]


def _skip_wave_records(put):
    async def replacement(self, key, body, **options):
        return PutResult("", None) if is_wave_key(key) else await put(self, key, body, **options)

    return replacement


def _clear_in_flight(remove):
    async def replacement(*arguments, **options):
        return replace(await remove(*arguments, **options), in_flight=set())

    return replacement


def _drop_etag_condition(remove):
    def replacement(self, entries, *, conditional, deadline):
        is_probe = any("probes/" in entry.key for entry in entries)
        return remove(self, entries, conditional=is_probe, deadline=deadline)

    return replacement


def _treat_live_entries_as_planned(revalidate_unit):
    def replacement(unit, evaluations, *arguments):
        live_entries = tuple(entry for evaluation in evaluations for entry in evaluation.entries)
        unit = DeletionUnit(live_entries or unit.entries, unit.action, unit.kind, unit.level)
        return revalidate_unit(unit, evaluations, *arguments)

    return replacement


def _extend_expired_lease(check):
    def replacement(self):
        now = self.control.bucket.now()
        if now >= self.ends_at:
            self.ends_at = now + self.ttl

    return replacement


def _return_stale_value(get):
    async def replacement(self, stage):
        return self._value

    return replacement


def _skip_plan_entries(append):
    async def replacement(self, entries):
        await append(self, [entry for entry in entries if entry["op"] != "planned"])

    return replacement


def _skip_manifest_pins(acquire_lease):
    def replacement(self, keys, kind, ttl, *, wait):
        is_manifest_pin = kind == "pin" and all("/manifests/" in key for key in keys)
        return acquire_lease(self, [] if is_manifest_pin else keys, kind, ttl, wait=wait)

    return replacement


def _skip_scope_object_pins(acquire_pin):
    def replacement(self, keys):
        return acquire_pin(self, [key for key in keys if "/objects/" not in key])

    return replacement


async def _run_history_users(simulation):
    await simulation.layout.run_history_users(simulation)


def _drop_record_order(build_checkpoints):
    def replacement(snapshot):
        object_keys = {record.key: record.object_keys for record in snapshot.records}
        return {
            key: structs.replace(checkpoint, objects=object_keys[key])
            for key, checkpoint in build_checkpoints(snapshot).items()
        }

    return replacement


def _release_pins_early(create_pinned):
    async def replacement(store, key, body, *pins):
        result = await create_pinned(store, key, body, *pins)
        for pin in pins:
            pin.must_lapse = False
        return result

    return replacement


def _drop_protections(create):
    def replacement(snapshot, locks):
        return create(replace(snapshot, protections=Protections()), locks)

    return replacement


def _swap_copy_steps(build_copy_group):
    def replacement(unit, sources):
        group = build_copy_group(unit, sources)
        return replace(group, file_steps=group.marker_steps, marker_steps=group.file_steps)

    return replacement


def _restore_markers_first(restore_batch):
    async def replacement(self, units):
        markers = [DeletionUnit(unit.entries[:1], unit.action, unit.kind, unit.level) for unit in units]
        await restore_batch(self, markers)
        return await restore_batch(self, units)

    return replacement


HOLD_VIOLATION = r"promise 2: .*(granted|without HoldLost)|promise 3"
SHORT_RETENTION = {"max_age": 30, "settle": 30, "keep_last": None}
DELAYS = {"faults": ("delayed",), "fault_rate": 0.03}
PAUSES = {"faults": ("pause",), "fault_rate": 0.01}
CRASHES = {"faults": ("crash after",), "fault_rate": 0.01}
MANY_HOLDERS = {"actors": (run_collector, *[restore_under_timed_hold] * 2, *[hold_evidence] * 4)}
STALE_REGISTRATIONS = {
    "actors": (run_collector, hold_after_stale_cleanup, hold_after_stale_cleanup),
    "faults": ("pause",),
    "fault_rate": 0.03,
}
STRIPPED_RESTORES = {"layout": "stripping", "actors": (run_collector, *[restore_after_run] * 3)}
ETAG_GUARD = {"guard": "etag"}
VERSIONED_GUARD = {"guard": "versioned", "versioned": True}
PURGE = {"versioned": True, "purge_after": 5, **SHORT_RETENTION}
UNDO = {"versioned": True, "has_undo": True}

BREAKS = {
    "holds-not-read": Break(HOLD_VIOLATION, (pipeline, "read_holds", _stub_async([]))),
    "wave-not-announced": Break(HOLD_VIOLATION, (Client, "put", _skip_wave_records), **ETAG_GUARD),
    "inbox-not-read": Break(HOLD_VIOLATION, (AttemptRegistration, "_read_inbox", _stub_async(None))),
    "registration-not-confirmed": Break(
        HOLD_VIOLATION,
        (AttemptRegistration, "_confirm_registration", _stub_async(None)),
        **STALE_REGISTRATIONS,
    ),
    "wave-not-awaited": Break(HOLD_VIOLATION, (handshake, "_wait_for_wave", _stub_async(False))),
    "directory-keys-assumed-absent": Break(
        HOLD_VIOLATION,
        (handshake, "_list_units", _stub_async({})),
        actors=(run_collector, *[hold_directory] * 4),
        **DELAYS,
    ),
    "wave-closed-with-a-delete-in-flight": Break(
        HOLD_VIOLATION, (Client, "remove", _clear_in_flight), **MANY_HOLDERS, **DELAYS
    ),
    "lapse-ignores-signatures": Break(
        HOLD_VIOLATION,
        (Client, "get_lapse_time", lambda original: lambda self, deadline: deadline),
        actors=(run_collector, hold_all_after_wave_deadline),
        layout="torch-dcp",
        faults=("crash after",),
        fault_rate=0.02,
    ),
    "lease-not-checked": Break(
        HOLD_VIOLATION,
        (Lease, "check", _extend_expired_lease),
        actors=(run_collector, run_collector, restore_under_lease, restore_under_lease),
        **PAUSES,
    ),
    "pin-dropped-with-a-write-in-flight": Break(
        "promise 3: .*appeared",
        (pinned_write, "create_pinned", _release_pins_early),
        is_rare=True,
        layout="native",
        **SHORT_RETENTION,
        **DELAYS,
    ),
    "manifest-key-not-pinned": Break(
        "promise 2: .*hidden",
        (HoldManager, "acquire_lease", _skip_manifest_pins),
        layout="native",
        **VERSIONED_GUARD,
        **DELAYS,
    ),
    "scope-objects-not-pinned": Break(
        "promise 3",
        (ScopePinner, "acquire_pin", _skip_scope_object_pins),
        layout="library",
        actors=(_run_history_users,) * 3,
        **DELAYS,
    ),
    "latest-version-not-deleted-last": Break(
        "promise 1", (selection, "_build_record_checkpoints", _drop_record_order), layout="library"
    ),
    "payload-before-marker": Break(
        "promise 3", (DeletionUnit, "split_into_steps", _reverse_result), layout="torch-dcp"
    ),
    "objects-before-manifests": Break(
        "promise 3",
        (Plan, "levels", lambda original: property(lambda self: original.fget(self)[::-1])),
        (Plan, "get_checkpoints_from", lambda original: lambda self, level: original(self, 0)),
        layout="native",
    ),
    "plan-not-journaled": Break("promise 4", (RunJournal, "_append", _skip_plan_entries)),
    "keys-not-compared-again": Break(
        "promise 6", (wave_runner, "revalidate_unit", _treat_live_entries_as_planned), **SHORT_RETENTION
    ),
    "manifests-not-listed-again": Break(
        "promise 3", (SingleFlightCache, "get", _return_stale_value), layout="native"
    ),
    "no-etag-condition": Break("promise 6", (Client, "remove", _drop_etag_condition), **ETAG_GUARD),
    "wrong-marker-left": Break("promise 6", (guard, "find_wrong_markers", _stub([])), **VERSIONED_GUARD),
    "dead-wave-not-repaired": Break(
        "promise 6", (recovery, "find_wrong_markers", _stub([])), **VERSIONED_GUARD, **DELAYS
    ),
    "marker-purged-first": Break(
        "promise 1: a purge restored",
        (DeletionUnit, "split_into_steps", _reverse_result),
        (purge, "_would_expose_write", _stub(False)),
        layout="native",
        **PURGE,
    ),
    "purge-ignores-holds": Break(
        "promise 2: .*purged",
        (NoncurrentEvaluator, "create", _drop_protections),
        actors=(run_collector, run_collector, *[hold_evidence] * 4, run_trainer),
        **PURGE,
    ),
    "archive-copy-not-verified": Break(
        "promise 8: .*deleted without",
        (archiver._ArchivedWave, "verify", _stub_async(DeleteResult())),
        has_archive=True,
    ),
    "archive-marker-copied-first": Break(
        "promise 3: .*in the archive",
        (archiver, "build_copy_group", _swap_copy_steps),
        layout="torch-dcp",
        has_archive=True,
    ),
    "strip-not-recorded": Break(
        "promise 4: .*without a record", (wave, "record_stripping", _stub_async(None)), layout="stripping"
    ),
    "stripped-checkpoint-granted": Break(
        "promise 2: .*granted without",
        (RestoreCheck, "_reject_stripped", _stub_async(None)),
        **STRIPPED_RESTORES,
    ),
    "resume-point-stripped": Break(
        "promise 1: .*would resume", (Decision, "may_strip", _stub(True)), layout="stripping"
    ),
    "undo-marker-first": Break(
        "promise 3: .*appeared",
        (VersionRestorer, "restore_batch", _restore_markers_first),
        layout="torch-dcp",
        **UNDO,
    ),
    "undo-ignores-deletes-in-flight": Break(
        "promise 3",
        (UndoSession, "is_exposed_to_in_flight_delete", _stub(False)),
        actors=(run_collector, undo_random_runs, undo_random_runs),
        layout="torch-dcp",
        **UNDO,
        **DELAYS,
    ),
    "undo-leaves-no-hold": Break(
        HOLD_VIOLATION,
        (restore, "get_hold_keys", _stub(["unrelated"])),
        actors=(run_collector, run_collector, run_collector, undo_random_runs, undo_random_runs),
        **UNDO,
        **PAUSES,
    ),
    "undo-over-a-newer-write": Break(
        "promise 6",
        (key_states, "get_newest_write", lambda original: lambda history: original(history[::-1])),
        (key_states, "get_top_markers", lambda original: lambda history: history[:-1]),
        **UNDO,
    ),
    "conflicting-wave-ignored": Break(
        "promise 3: .*appeared",
        (guard, "find_conflicting_versions", _stub_async({})),
        is_rare=True,
        layout="torch-dcp",
        **VERSIONED_GUARD,
        **SHORT_RETENTION,
        **CRASHES,
    ),
}
