"""A bucket for each layout, and one that contains them all, with a rule for each."""

from tests.layouts.listings import LISTINGS, build_each, build_files, build_trainer
from tests.support.fake_bucket import build_manifest, get_dcp_keys


def build_native_objects():
    """Each task's checkpoints name blobs across the key space, and share one."""
    objects = {}
    for task in range(3):
        for number in range(3):
            names = [f"swarm/native_resume/{part:x}{task}{number}" for part in range(16)]
            names.append(f"personal/native_resume/{task}")
            objects |= dict.fromkeys(names, b"x")
            objects[f"swarm/manifests/t{task}/{number}.json"] = build_manifest(f"t{task}", number, names)
    return objects


def build_dcp_runs(count=8):
    prefixes = (f"team-{run % 2}/run-{run}/step-{step}" for run in range(count) for step in (1, 2, 3))
    return {key: b"x" for prefix in prefixes for key in get_dcp_keys(prefix)}


def build_trainer_runs(count=8):
    return build_each(
        build_trainer, *(f"run-{run}/checkpoint-{step}" for run in range(count) for step in (1, 2, 3))
    )


BUCKETS = {name: (listing.layout, listing.objects) for name, listing in LISTINGS.items()}
BUCKETS |= {
    "native": ("native", build_native_objects()),
    "files": ("files", {f"{index * 7919 % 4096:03x}": b"" for index in range(2500)}),
}
DECLARED_OBJECTS = build_each(lambda step: build_files(f"a/snap-{step}", "weights", "done"), 1, 2, 3)
DECLARED_OBJECTS["a/newest"] = b"2"
SETTINGS = """
[[layouts]]
name = "declared"
pattern = "snap-{step}"
marker = "done"
pointer = "newest"

[[policies]]
corpus = "swarm"
version = "1"
[policies.max_age_seconds]
native_resume = "7d"
raw_evidence = "keep"
preview = "keep"
vector = "keep"
operational_log = "keep"
"""
RULE_TEMPLATE = '[[rules]]\nmatch = "{}/**"\nlayout = "{}"\n'
CLASS_FIELDS = 'corpus = "swarm"\ndata_class = "native_resume"\n'


def build_all_layouts(*, has_cross_shard_pointers):
    """Return the objects and their configuration. A cross-shard pointer makes each shard decide on all."""
    buckets = BUCKETS | {
        "files": ("files", {f"{index:02x}": b"" for index in range(20)}),
        "declared": ("declared", DECLARED_OBJECTS),
        "auto": ("auto", build_dcp_runs(2)),
    }
    if not has_cross_shard_pointers:
        buckets["huggingface"] = "huggingface", {"notes": b""}
    objects = {
        f"{name}/{key}": body
        for name, (_, bucket_objects) in buckets.items()
        for key, body in bucket_objects.items()
    }
    rules = (
        RULE_TEMPLATE.format(name, layout) + CLASS_FIELDS * (layout != "native")
        for name, (layout, _) in buckets.items()
    )
    return objects, "\n".join([*rules, SETTINGS])
