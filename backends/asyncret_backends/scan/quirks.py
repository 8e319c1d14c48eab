"""The known defects of servers that list in byte order, when a listing starts at an arbitrary key."""

import re
from enum import Enum, auto

# With StartAfter "a-b.c", MinIO counts its stems "a" and "a-b" towards the page size. With 66 such keys,
# the listing ends early.
_MANY_STEMS = re.compile(r"(?:[^\x00-.]*[\x00-.]){48}")
# It allows for a sixteenth of the page size plus 4, so a small page is safe only with fewer than 4.
_SEVERAL_STEMS = re.compile(r"(?:[^\x00-.]*[\x00-.]){4}")
MAX_PAGE_SIZE = 1000


class ListingQuirks(Enum):
    """The defects that a scan must work around.

    MinIO omits keys if StartAfter has many stems, or lies under a shadowed prefix (see `shadows`). Given a
    continuation token, it lists the whole prefix in the background, far beyond the end of a range.
    """

    NONE = auto()
    SUSPECTED = auto()  # avoid the StartAfter values that omit keys
    MINIO = auto()  # also avoid continuation tokens

    def get_safe_start(self, after: str, prefix: str) -> str:
        """Return `after`, truncated if it has too many stems. Stems outside `prefix` are not listed."""
        stems = None if self is ListingQuirks.NONE else _MANY_STEMS.match(after, len(prefix))
        return after[: stems.end()] if stems else after

    def get_safe_limit(self, limit: int | None, after: str, prefix: str) -> int | None:
        """Return `limit`, or None for a full page if the stems of `after` could end a smaller one early."""
        if limit is None or not 1 < limit < MAX_PAGE_SIZE:  # MinIO treats a limit of 1 as a special case
            return None
        return limit if self is ListingQuirks.NONE or not _SEVERAL_STEMS.match(after, len(prefix)) else None
