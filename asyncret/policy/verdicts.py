"""The constant verdicts of the decision, in the order of its chain."""

from asyncret.core.details import DetailCode
from asyncret.core.model import Reason, Verdict

RESTORE_HOLD = Verdict(Reason.ACTIVE_RESTORE)
REFERENCED_BY_LATEST = Verdict(Reason.LATEST_CHECKPOINT)
EVIDENCE_HOLD = Verdict(Reason.EVIDENCE_HOLD)
NESTED_CONTROL_DIRECTORY = Verdict(Reason.UNKNOWN_CLASS, DetailCode.NESTED_CONTROL_DIRECTORY)
UNKNOWN_CLASS = Verdict(Reason.UNKNOWN_CLASS)
RECOGNISED_CHECKPOINT_FILE = Verdict(Reason.UNKNOWN_CLASS, DetailCode.RECOGNISED_CHECKPOINT_FILE)
NO_POLICY = Verdict(Reason.NO_POLICY)
RETAIN_UNTIL_DELETED = Verdict(Reason.NOT_EXPIRED, DetailCode.RETAIN_UNTIL_DELETED)
INCOMPLETE = Verdict(Reason.NOT_EXPIRED, DetailCode.INCOMPLETE)
UNVERIFIED = Verdict(Reason.NOT_EXPIRED, DetailCode.UNVERIFIED)
CLASS_KEPT = Verdict(Reason.NOT_EXPIRED, DetailCode.CLASS_KEPT)
BELOW_MAX_AGE = Verdict(Reason.NOT_EXPIRED)
UNSETTLED = Verdict(Reason.NOT_EXPIRED, DetailCode.UNSETTLED)
HAS_ADDITIONS = Verdict(Reason.KEPT_BY_RULE, DetailCode.HAS_ADDITIONS)
KEEP_IF = Verdict(Reason.KEPT_BY_RULE, DetailCode.KEEP_IF)
KEEP_IF_FAILED = Verdict(Reason.KEPT_BY_RULE, DetailCode.KEEP_IF_FAILED)
BEST_OF_KEPT_CHECKPOINT = Verdict(Reason.KEPT_BY_RULE, DetailCode.BEST_OF_KEPT_CHECKPOINT)
SPLIT_PART = Verdict(Reason.KEPT_BY_RULE, DetailCode.SPLIT_PART)
REFERENCED = Verdict(Reason.REFERENCED)
PINNED = Verdict(Reason.REFERENCED, DetailCode.PINNED)
LINK_TARGET = Verdict(Reason.REFERENCED, DetailCode.LINK_TARGET)
OUTER_REFERENCE = Verdict(Reason.REFERENCED, DetailCode.OUTER_REFERENCE)
EXPIRED = Verdict(Reason.ELIGIBLE)
CAPPED = Verdict(Reason.ELIGIBLE, DetailCode.BEYOND_CAP)
