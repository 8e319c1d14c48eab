"""Classifying the parts of a listing separately, then pickling and merging them, equals one pass."""

import io
import math
import pickle
from copy import deepcopy
from dataclasses import fields, is_dataclass, replace
from itertools import pairwise
from random import Random

import msgspec
import pytest

import asyncret
from asyncret.core.spool import Spool
from asyncret.layouts.layout import FILES, NATIVE
from asyncret.layouts.registry import AUTO, BUILT_IN_LAYOUTS, FRAMEWORKS
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules, link_protecting_rules
from asyncret.layouts.scope_keys import build_record_key
from asyncret.sources.bucket.classifier import KeyClassifier
from asyncret_backends.types import ObjectInfo
from tests.layouts.helpers import CASES, add_case_objects, parse_case_options
from tests.layouts.listings import LISTINGS, build_bucket, build_dcp, build_files, build_trainer
from tests.support.fake_bucket import FakeBucket

pytestmark = pytest.mark.anyio
PART_COUNT = 4
RULES = Rules(
    link_protecting_rules(
        [
            Rule("plain/**", FILES, "swarm", "operational_log"),
            Rule("native/**", NATIVE),
            Rule("two-rules/**/.metadata", FRAMEWORKS["torch-dcp"], "personal"),
            Rule("two-rules/**", FRAMEWORKS["torch-dcp"], "swarm"),
            Rule("orbax/prefix/**", FILES, retention="retain-until-deleted"),
            Rule("**", AUTO, "swarm"),
        ]
    )
)


def merge_in_random_order(parts, random):
    """Merge `parts` with a random order and a random grouping."""
    parts = list(parts)
    while len(parts) > 1:
        other = parts.pop(random.randrange(len(parts)))
        random.choice(parts).merge(other)
    return parts[0]


def distribute_classification(monkeypatch, random):
    """Make every `KeyClassifier` send each page to a random part, and merge the pickled parts at the end.

    Return a list that receives, for each listing, the number of checkpoints that span several parts.
    """
    initialize, classify_page, finish = (
        KeyClassifier.__init__,
        KeyClassifier.classify_page,
        KeyClassifier.finish,
    )
    split_counts = []

    def initialize_parts(self, *arguments, **options):
        initialize(self, *arguments, **options)
        self.parts = [object.__new__(KeyClassifier) for _ in range(PART_COUNT)]
        for part in self.parts:
            initialize(part, *arguments, **options)

    async def merge_and_finish(self):
        partials = [pickle.loads(pickle.dumps(part.partial)) for part in self.parts]
        separate_count = sum(partial.candidate_count for partial in partials)
        self.partial.merge(merge_in_random_order(partials, random))
        split_counts.append(separate_count - self.partial.candidate_count)
        return await finish(self)

    monkeypatch.setattr(KeyClassifier, "__init__", initialize_parts)
    monkeypatch.setattr(
        KeyClassifier, "classify_page", lambda self, page: classify_page(random.choice(self.parts), page)
    )
    monkeypatch.setattr(KeyClassifier, "finish", merge_and_finish)
    return split_counts


async def plan_and_collect(fake_bucket, options):
    """The plan retains every key, and the collection only those of checkpoints that could have expired."""
    plan = await fake_bucket.plan(**options)
    async with fake_bucket.open(**options) as store:
        report = await store.collect()
    return {
        "decisions": plan.decisions,
        "checkpoints": sorted(plan.checkpoints, key=lambda checkpoint: checkpoint.id),
        "warnings": plan.warnings,
        "totals": report.totals,
        "remaining_keys": fake_bucket.get_data_keys(),
    }


@pytest.mark.parametrize("layout", ["named", "auto", "files"])
@pytest.mark.parametrize("name", sorted(LISTINGS.keys() - {"flink"}))
async def test_merged_parts_of_listing_give_same_decisions_as_one_pass(monkeypatch, name, layout):
    random = Random(f"{name} {layout}")
    objects = LISTINGS[name].objects
    options = {"layout": LISTINGS[name].layout if layout == "named" else layout, "max_age": "7d"}
    expected = await plan_and_collect(build_bucket(objects), options)
    split_counts = distribute_classification(monkeypatch, random)
    assert await plan_and_collect(build_bucket(objects, page_size=1), options) == expected
    has_single_key_paths = name in ("lightning", "ray-train", "tensorflow")
    assert split_counts[0] > 0 or has_single_key_paths


@pytest.mark.parametrize("name", CASES)
async def test_merged_parts_of_case_give_same_decisions_as_one_pass(monkeypatch, name):
    random = Random(name)
    options = parse_case_options(CASES[name])
    expected = await plan_and_collect(add_case_objects(FakeBucket(), CASES[name]), options)
    split_counts = distribute_classification(monkeypatch, random)
    fake_bucket = add_case_objects(FakeBucket(page_size=random.randint(2, 5)), CASES[name])
    assert await plan_and_collect(fake_bucket, options) == expected
    assert split_counts


def build_pages(random):
    """Return sorted pages that set every field of a `PartialClassification`."""
    objects = {f"{name}/{key}": body for name in LISTINGS for key, body in LISTINGS[name].objects.items()}
    objects |= build_trainer("plain/run/checkpoint-1") | build_dcp("plain/best", ".metadata")
    objects |= build_dcp("two-rules/step-1", ".metadata") | build_dcp("sweep/seed-1", ".metadata")
    objects |= build_files("lora", "adapter_config.json") | build_files("team/.asyncret", "id")
    objects |= build_files("cold/.asyncret", "archive.json")
    objects |= build_files("plain/run/checkpoint-1", ".asyncret-keep")
    objects |= build_files("unclaimed/swarm/manifests/task", "1.json")
    objects |= {build_record_key("swarm/asyncret-scopes/history-a/", number): b"{}" for number in range(9)}
    entries = [
        ObjectInfo(key, "etag", len(body), random.uniform(1, 1e6), changed=random.uniform(1, 1e6))
        for key, body in objects.items()
    ]
    entries.append(ObjectInfo("releases/production", "etag", 0, 1.0, link="plain/best", via=("latest",)))
    entries.append(ObjectInfo("native/swarm/manifests/", "", 0, 1.0, is_unreadable=True))
    entries.sort(key=lambda entry: entry.key)
    page_size = random.randint(1, 3)
    return [entries[start : start + page_size] for start in range(0, len(entries), page_size)]


def classify_pages(pages):
    classifier = KeyClassifier(
        RULES, lambda rule: math.inf, owns_control=True, has_links=True, tracks_writes=True
    )
    for page in pages:
        classifier.classify_page(page)
    return classifier.partial


def convert_to_builtins(value):
    """Convert `value` to data that compares by value. A spool is converted to its bytes."""
    if isinstance(value, Spool):
        return value.__getstate__()
    if is_dataclass(value):
        return {field.name: convert_to_builtins(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: convert_to_builtins(item) for key, item in value.items()}
    return msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else value


@pytest.mark.parametrize("seed", range(3))
def test_merge_of_key_ranges_equals_one_pass_in_every_field(seed):
    random = Random(seed)
    pages = build_pages(random)
    boundaries = [0, *sorted(random.sample(range(1, len(pages)), len(pages) // 2)), len(pages)]
    merged = classify_pages([])
    for start, end in pairwise(boundaries):
        merged.merge(pickle.loads(pickle.dumps(classify_pages(pages[start:end]))))
    actual, expected = convert_to_builtins(merged), convert_to_builtins(classify_pages(pages))
    assert all(expected.values())
    # The recognizer stops spooling a checkpoint's keys once it is identified, so each part spools more.
    assert actual.pop("recognition")["tag_paths"] == expected.pop("recognition")["tag_paths"] != set()
    assert actual == expected


@pytest.mark.parametrize("seed", range(3))
def test_merge_is_associative(seed):
    random = Random(seed)
    pages = build_pages(random)
    random.shuffle(pages)
    parts = [classify_pages(pages[index::3]) for index in range(3)]
    left_first, second, third = deepcopy(parts)
    left_first.merge(second)
    left_first.merge(third)
    right_first, second, third = parts
    second.merge(third)
    right_first.merge(second)
    assert convert_to_builtins(left_first) == convert_to_builtins(right_first)


def test_pickled_result_refers_to_no_rule_framework_or_cache():
    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("asyncret"):
                names.add(name)
            return super().find_class(module, name)

    names = set()
    RecordingUnpickler(io.BytesIO(pickle.dumps(classify_pages(build_pages(Random(0)))))).load()
    assert names == {
        *("PartialClassification", "PartialAssembly", "PartialRecognition", "ReferenceFiles", "LastWrites"),
        *("PathAccumulator", "FileSet", "NumberedPath", "SeriesFinder", "NamePattern"),
        *("Spool", "SpoolSegment", "ObjectInfo"),
    }


@pytest.mark.parametrize(
    "layout", [*BUILT_IN_LAYOUTS.values(), *AUTO.members], ids=lambda layout: layout.name
)
def test_unpickled_built_in_layout_equals_original(layout):
    assert pickle.loads(pickle.dumps(layout)) == layout


def test_unpickled_custom_layout_with_built_in_name_keeps_its_own_fields():
    layout = pickle.loads(pickle.dumps(replace(FRAMEWORKS["torch-dcp"], markers="DONE")))
    assert isinstance(layout, asyncret.Framework)
    assert layout.markers == "DONE"
