"""Merging the reports of a run's shards."""

from dataclasses import dataclass, fields

import pytest

from asyncret.collector.report_merge import FIELD_MERGERS, RUN_LEVEL_FIELDS, merge_reports
from asyncret.core.report import ProcessDeletes, Report, Totals
from asyncret.core.run_warnings import RunWarning, WarningCode

COUNTER_NAMES = [field.name for field in fields(Report) if field.type is int and field.name != "shards"]
EMPTY_TARGET = RunWarning(WarningCode.EMPTY_TARGET, url="memory://")
FIRST_RULE = RunWarning(WarningCode.UNMATCHED_RULE, pattern="a/**")
UNLISTABLE = RunWarning(WarningCode.UNLISTABLE_DIRECTORY, directory="b/")


def build_report(at=0.0, **values):
    return Report(target="memory://", at=at, **values)


def test_every_report_field_has_exactly_one_merge_rule():
    assert sorted([*FIELD_MERGERS, *RUN_LEVEL_FIELDS]) == sorted(field.name for field in fields(Report))


def test_merge_field_without_rule_raises():
    @dataclass(kw_only=True)
    class ExtendedReport(Report):
        new_counter: int = 0

    with pytest.raises(KeyError, match="new_counter"):
        merge_reports([ExtendedReport(target="memory://", at=0, new_counter=1)])


@pytest.mark.parametrize("name", COUNTER_NAMES)
def test_merge_sums_counter(name):
    assert getattr(merge_reports([build_report(**{name: 2}), build_report(**{name: 3})]), name) == 5


@pytest.mark.parametrize("name", [field.name for field in fields(Totals)])
def test_merge_sums_total(name):
    reports = [build_report(totals=Totals(**{name: count})) for count in (2, 3)]
    assert merge_reports(reports).totals == Totals(**{name: 5})


def test_merge_takes_earliest_time_and_any_guard():
    merged = merge_reports([build_report(at=7), build_report(at=5, guard="etag")])
    assert (merged.at, merged.guard) == (5, "etag")


def test_merge_sums_deletes_by_process_without_changing_inputs():
    first = build_report(deletes_by_process={"a": ProcessDeletes(1, 10, 9.0)})
    second = build_report(
        deletes_by_process={"a": ProcessDeletes(2, 20, 4.0), "b": ProcessDeletes(1, 1, 1.0)}
    )
    merged = merge_reports([first, second])
    assert merged.deletes_by_process == {"a": ProcessDeletes(3, 30, 9.0), "b": ProcessDeletes(1, 1, 1.0)}
    assert first.deletes_by_process == {"a": ProcessDeletes(1, 10, 9.0)}


def test_merge_keeps_target_wide_warning_only_if_every_shard_has_it():
    first = build_report(typed_warnings=[EMPTY_TARGET, FIRST_RULE, UNLISTABLE])
    second = build_report(typed_warnings=[FIRST_RULE])
    assert merge_reports([first, second]).typed_warnings == [FIRST_RULE, UNLISTABLE]


def test_merge_has_details_only_if_shards_do():
    assert merge_reports([build_report(), build_report()]).deleted is None
    assert merge_reports([build_report(deleted=["a"]), build_report(deleted=["b"])]).deleted == ["a", "b"]
