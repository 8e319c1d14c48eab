"""A shard's side of a round on the `ListingBoard`: it lists some ranges, and receives the others."""

import secrets
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import anyio

from asyncret.sources.shard.board import BoardClient, BoardUnavailable, ListingBoard
from asyncret.sources.shard.key_range import Shard
from asyncret_backends.tasks import map_concurrently, open_task_group

POLL_INTERVAL_SECONDS = 0.05
HEARTBEAT_INTERVAL_SECONDS = 1.0
# A member waits for the other jobs as long as it would take to list their ranges, within these bounds.
MIN_WAIT_SECONDS = 2.0
MAX_WAIT_SECONDS = 10.0

RangeLister = Callable[[Shard], Awaitable[bytes]]


@dataclass(frozen=True)
class ShardPeers:
    """The jobs that run at the same time. `ranges` are all the run's shards that have a key range."""

    board: BoardClient
    ranges: Sequence[Shard]


class RangeExchange:
    """Obtains a result for each range of `peers`, for the job of `shard`."""

    def __init__(self, shard: Shard, peers: ShardPeers, *, expects_all_peers: bool) -> None:
        """Without `expects_all_peers`, some jobs may need no round, so none is awaited for a minimum time."""
        self._shard = shard
        self._board = peers.board
        self._ranges = peers.ranges
        self._is_board_lost = False
        self._min_wait_seconds = MIN_WAIT_SECONDS if expects_all_peers else 0.0
        self._max_wait_seconds = self._min_wait_seconds

    async def gather_results(
        self, list_range: RangeLister, round_key: Hashable, *, is_reusable: bool
    ) -> list[bytes]:
        """Return the results for the other shards' ranges, in key order.

        `list_range` is called once for this shard's own range, and for each that no peer lists. Peers share
        results only if their `round_key` is equal. Unless `is_reusable`, each listing begins after this call.
        """
        results: dict[Shard, bytes] = {}

        async def add_result(shard: Shard) -> bytes:
            started_at = time.monotonic()
            results[shard] = await list_range(shard)
            if shard == self._shard:
                self.record_listing_time(time.monotonic() - started_at)
            return results[shard]

        if not self._is_board_lost:
            try:
                await self._run_round(add_result, results, round_key, is_reusable=is_reusable)
            except BoardUnavailable:
                self._is_board_lost = True
        await map_concurrently(add_result, [shard for shard in self._ranges if shard not in results])
        return [results[shard] for shard in self._ranges if shard != self._shard]

    def record_listing_time(self, seconds: float) -> None:
        """Set how long later rounds wait for peers, given that listing one range took `seconds`."""
        other_seconds = seconds * (len(self._ranges) - 1)
        self._max_wait_seconds = min(max(other_seconds, self._min_wait_seconds), MAX_WAIT_SECONDS)

    async def finish_job(self) -> None:
        """Tell the peers not to wait for this job any more."""
        if not self._is_board_lost:
            with suppress(BoardUnavailable):
                await self._board.call(ListingBoard.finish_job, self._shard)

    async def _run_round(
        self, add_result: RangeLister, results: dict[Shard, bytes], round_key: Hashable, *, is_reusable: bool
    ) -> None:
        """Fill `results`. After an exception, the member's claims expire by themselves."""
        call = self._board.call
        token = secrets.token_hex(8)

        async def list_and_publish(shard: Shard) -> None:
            async with open_task_group() as group:
                group.start_soon(self._send_heartbeats, token)
                result = await add_result(shard)
                group.cancel_scope.cancel()
            await call(ListingBoard.publish_result, token, shard, result)

        await call(ListingBoard.join_round, token, self._shard, round_key, is_reusable)
        if is_reusable:  # a peer that joins later can use it too
            await list_and_publish(self._shard)
        while not await call(ListingBoard.try_start_round, token, self._max_wait_seconds):  # noqa: ASYNC110
            await anyio.sleep(POLL_INTERVAL_SECONDS)
        if not is_reusable:
            await list_and_publish(self._shard)
        while missing := [shard for shard in self._ranges if shard not in results]:
            published, claimed = await call(ListingBoard.poll_round, token, missing)
            await map_concurrently(list_and_publish, claimed)
            if not (claimed or published):
                await anyio.sleep(POLL_INTERVAL_SECONDS)
            for shard in published:
                results[shard] = await call(ListingBoard.fetch_result, token, shard)
        await call(ListingBoard.leave_round, token)

    async def _send_heartbeats(self, token: str) -> None:
        """A lost board must not cancel the listing, whose pages may have been reported already."""
        with suppress(BoardUnavailable):
            while True:
                await anyio.sleep(HEARTBEAT_INTERVAL_SECONDS)
                await self._board.call(ListingBoard.record_heartbeat, token)
