import pickle

import pytest

from asyncret.core.errors import Corrupt, HoldLost, HoldPending, RefusalReason, RetentionRefused, RunTakenOver
from asyncret.core.model import Reason


@pytest.mark.parametrize(
    ("error", "expected_reason"),
    [
        (RetentionRefused(RefusalReason.NO_GUARD, "message"), "no_guard"),
        (RetentionRefused("raised_by_a_host", "message"), "raised_by_a_host"),
        (Corrupt("message"), "corrupt"),
        (HoldPending("message", hold_id="hold-1"), "wave_open"),
        (HoldLost("message"), "hold_lost"),
        (RunTakenOver("run-1"), "taken_over"),
    ],
)
def test_refusal_after_pickling_has_a_reason_equal_to_its_string(error, expected_reason):
    restored = pickle.loads(pickle.dumps(error))
    assert restored.reason == expected_reason
    assert f"{restored.reason}" == expected_reason
    assert type(restored) is type(error)
    assert str(restored) == str(error)
    assert vars(restored) == vars(error)


def test_every_reason_to_keep_is_a_refusal_reason():
    assert set(Reason) - set(RefusalReason) == {Reason.ELIGIBLE}
