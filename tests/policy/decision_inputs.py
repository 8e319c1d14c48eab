"""Builders of the inputs of `decide`, for tests that need no store and no collector."""

from asyncret.core.model import Checkpoint, Evidence, FrameworkAttributes, StoredObject
from asyncret.policy.decision import decide
from asyncret.policy.model import Policies
from asyncret.policy.protections import Protections
from tests.support.fake_bucket import DAY, START_TIME, build_policy

NOW = START_TIME
MAX_AGE = 7 * DAY
EXPIRED_AGE = 30 * DAY
TASK = "run"


def build_object(object_id, age=EXPIRED_AGE, corpus="swarm", data_class="native_resume", **fields):
    return StoredObject(object_id, corpus, data_class, NOW - age, **fields)


def build_framework_checkpoint(
    step, *, age=None, size=1000, task=TASK, series="", metrics=None, keep_if="", changed_at=0.0, **traits
):
    """A stored object and its checkpoint: by default expired, complete, and later for a higher step."""
    checkpoint_id = f"{task}/{series}{step}/"
    age = EXPIRED_AGE - step if age is None else age
    stored = build_object(checkpoint_id, age, size=size, keep_if=keep_if, changed_at=changed_at)
    attributes = FrameworkAttributes(**{"kinds": {"shard": 4}, "evidence": Evidence.MARKED, **traits})
    is_complete = attributes.evidence is Evidence.MARKED
    return stored, Checkpoint(checkpoint_id, task, step, is_complete, (), metrics or {}, series, attributes)


def build_native_checkpoint(step, references=(), *, age=None, size=0, complete=True, task=TASK, **fields):
    """A manifest, whose id is `m<step>`, and its checkpoint."""
    stored = build_object(f"m{step}", EXPIRED_AGE - step if age is None else age, size=size, etag="v1")
    return stored, Checkpoint(stored.object_id, task, step, complete, tuple(references), **fields)


def build_series(*steps, **fields):
    return [build_framework_checkpoint(step, **fields) for step in steps]


def build_policies(max_age=MAX_AGE, **fields):
    return Policies.parse([build_policy(max_age=max_age, **fields)])


def make_decision(pairs=(), objects=(), *, policies=None, **protections):
    """Call `decide` on `pairs` of a stored object and its checkpoint, and on other `objects`."""
    objects_by_id = {stored.object_id: stored for stored in (*(stored for stored, _ in pairs), *objects)}
    checkpoints = [checkpoint for _, checkpoint in pairs]
    return decide(objects_by_id, checkpoints, Protections(**protections), policies or build_policies(), NOW)


def format_verdict(verdict):
    return f"{verdict.reason}: {verdict.detail}" if verdict.detail else str(verdict.reason)


def get_verdicts(pairs=(), objects=(), **options):
    """The formatted verdict on every object, by id."""
    decision = make_decision(pairs, objects, **options)
    all_objects = [*(stored for stored, _ in pairs), *objects]
    return {stored.object_id: format_verdict(decision.get_verdict(stored)) for stored in all_objects}


def get_kept_steps(pairs, **options):
    """The formatted verdict on each checkpoint that is not eligible, by step."""
    decision = make_decision(pairs, **options)
    verdicts = {checkpoint.sequence: decision.get_verdict(stored) for stored, checkpoint in pairs}
    return {step: format_verdict(verdict) for step, verdict in verdicts.items() if not verdict.eligible}
