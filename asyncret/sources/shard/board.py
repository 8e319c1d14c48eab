"""The shared state through which concurrent shards divide a listing of the whole target.

In a *round*, each range is listed by one member, which publishes the result for the others. The board only
saves work: a member lists any range itself for which no result arrives.
"""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar

from asyncret.sources.shard.key_range import Shard

MEMBER_TIMEOUT_SECONDS = 10.0  # without a call for this long, a member is dead and loses its claims
Parameters = ParamSpec("Parameters")
ResultT = TypeVar("ResultT")


@dataclass(eq=False)
class _Round:
    members: list["_Member"] = field(default_factory=list)
    is_started: bool = False
    claims: dict[Shard, "_Member"] = field(default_factory=dict)
    results: dict[Shard, bytes] = field(default_factory=dict)


@dataclass(eq=False)
class _Member:
    shard: Shard
    round: _Round
    joined_at: float
    seen_at: float


class RoundProgress(NamedTuple):
    published: list[Shard]  # their results can be fetched
    claimed: list[Shard]  # the caller must list them


class ListingBoard:
    """The rounds of one set of `job_count` jobs, of which `concurrency` run at a time.

    No method blocks, and calls must not overlap. A `token` identifies one member of one round.
    """

    def __init__(self, job_count: int, concurrency: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._job_count = job_count
        self._concurrency = concurrency
        self._clock = clock
        self._finished_shards: set[Shard] = set()
        self._joinable_rounds: dict[Hashable, _Round] = {}
        self._members: dict[str, _Member] = {}

    def join_round(self, token: str, shard: Shard, round_key: Hashable, is_reusable: bool) -> None:
        """Join the round for `round_key`, and claim the range of `shard` in it.

        Unless `is_reusable`, that round has not started, so all its results are listed after this call.
        """
        joined = self._joinable_rounds.get(round_key)
        if joined is None or (joined.is_started and not is_reusable):
            joined = self._joinable_rounds[round_key] = _Round()
        now = self._clock()
        member = self._members[token] = _Member(shard, joined, joined_at=now, seen_at=now)
        joined.members.append(member)
        joined.claims[shard] = member

    def try_start_round(self, token: str, max_wait_seconds: float) -> bool:
        """Start the round if every running job has joined it, or the caller has waited long enough."""
        member = self._get_member(token)
        joined = member.round
        running_count = min(self._concurrency, self._job_count - len(self._finished_shards))
        joined_shards = {other.shard for other in joined.members} - self._finished_shards
        if len(joined_shards) >= running_count or member.seen_at - member.joined_at >= max_wait_seconds:
            joined.is_started = True
        return joined.is_started

    def poll_round(self, token: str, missing: Sequence[Shard]) -> RoundProgress:
        """Return which of `missing` are published, and claim a share of those that no live member has."""
        member = self._get_member(token)
        joined = member.round
        published = [shard for shard in missing if shard in joined.results]
        live_members = [
            other for other in joined.members if member.seen_at - other.seen_at < MEMBER_TIMEOUT_SECONDS
        ]
        unclaimed = [
            shard
            for shard in missing
            if shard not in joined.results and joined.claims.get(shard) not in live_members
        ]
        claimed = unclaimed[: math.ceil(len(unclaimed) / len(live_members))]
        joined.claims.update(dict.fromkeys(claimed, member))
        return RoundProgress(published, claimed)

    def record_heartbeat(self, token: str) -> None:
        self._get_member(token)

    def publish_result(self, token: str, shard: Shard, result: bytes) -> None:
        self._get_member(token).round.results[shard] = result

    def fetch_result(self, token: str, shard: Shard) -> bytes:
        return self._get_member(token).round.results[shard]

    def leave_round(self, token: str) -> None:
        """Give up the member's claims. A round's results are released when no one can fetch them."""
        member = self._members.pop(token)
        member.round.members.remove(member)

    def finish_job(self, shard: Shard) -> None:
        """No later round waits for `shard`."""
        self._finished_shards.add(shard)

    def _get_member(self, token: str) -> _Member:
        member = self._members[token]
        member.seen_at = self._clock()
        return member


class BoardUnavailable(Exception):
    """The process that has the board is gone, or does not answer."""


class BoardClient(Protocol):
    """A picklable connection to a `ListingBoard`."""

    async def call(
        self,
        method: Callable[Concatenate[ListingBoard, Parameters], ResultT],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> ResultT:
        """Call `method` on the board. Raises `BoardUnavailable`."""
