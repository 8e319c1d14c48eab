"""What the name of an S3 storage class implies: whether an object can be read, and its minimum charge.

An object is *offline* if it must be restored before it can be read. AWS calls that "archived", which here
means copied by `archive_to`. A class that this module does not name is online, and has no minimum charge.
"""

from typing import NamedTuple

STANDARD = "STANDARD"
INTELLIGENT_TIERING = "INTELLIGENT_TIERING"
# Tiers of INTELLIGENT_TIERING. HeadObject reports them, and a listing does not.
ARCHIVE_TIERS = ("ARCHIVE_ACCESS", "DEEP_ARCHIVE_ACCESS")
OFFLINE_CLASSES = frozenset({"GLACIER", "DEEP_ARCHIVE", *ARCHIVE_TIERS})
POSSIBLY_OFFLINE_CLASSES = OFFLINE_CLASSES | {INTELLIGENT_TIERING}

_DAY = 86_400
MIN_ARCHIVE_TIER_AGE_SECONDS = 90 * _DAY  # AWS moves no younger object to one of `ARCHIVE_TIERS`
MIN_BILLED_SECONDS = {
    "STANDARD_IA": 30 * _DAY,
    "ONEZONE_IA": 30 * _DAY,
    "GLACIER_IR": 90 * _DAY,
    "GLACIER": 90 * _DAY,
    "DEEP_ARCHIVE": 180 * _DAY,
}


class OfflineStatus(NamedTuple):
    """Why an object cannot be read now."""

    storage_class: str  # one of `OFFLINE_CLASSES`
    is_restoring: bool = False  # a restore was requested, and has not finished


def describe_offline_object(url: str, status: OfflineStatus | None = None) -> str:
    """Return the message for a read of the offline object at `url`, with the remedy."""
    class_name = (
        status.storage_class if status else "GLACIER, DEEP_ARCHIVE or an Intelligent-Tiering archive tier"
    )
    if status and status.is_restoring:
        remedy = "Its restore is in progress; try again when it has finished"
    else:
        remedy = "Restore it with `aws s3api restore-object`, then try again"
    return f"{url} is in an offline (archive) storage class, {class_name}, and cannot be read. {remedy}"
