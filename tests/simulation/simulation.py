"""The state that the actors of one schedule share: the clock, the bucket, the faults and the checker.

A race window is too short to hit by chance. So actors and delayed requests wait for a *trigger*, which a
request fires as it is sent.
"""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache

import anyio

from asyncret import JournalError, RetentionRefused, StoreError
from asyncret.config.loader import load_settings
from asyncret.coordination.target import Target
from asyncret.operations.context import RunOptions, TargetContext
from asyncret.store import Store
from tests.simulation.bucket import ARCHIVE_PREFIX, Bucket
from tests.simulation.checker import Checker
from tests.simulation.client import Client, ProcessKilled
from tests.simulation.loop import CURRENT_PROCESS, VirtualLoop
from tests.simulation.stripping import KEEP_EVERY
from tests.support.fake_bucket import DAY, START_TIME

PRODUCT_LAYOUTS = {"library": "native", "stripping": "torch-dcp"}
POLICY_FIELDS = (
    "max_age",
    "keep_last",
    "max_checkpoints",
    "settle",
    "purge_after",
    "archive_to",
    "drop_optimizer_after",
    "keep_every",
    "idle_after",
)


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The parameters of one schedule."""

    layout: str
    guard: str
    versioned: bool
    prefix: str
    page_size: int
    max_age: int
    keep_last: int | None
    max_checkpoints: int | None
    settle: int
    faults: tuple[str, ...]
    fault_rate: float
    purge_after: int | None = None
    has_undo: bool = False
    has_archive: bool = False
    has_idle_task: bool = False  # only in the stripping layout
    actors: tuple = ()  # if empty, they are drawn from the seed

    @property
    def drop_optimizer_after(self):
        return self.settle if self.layout == "stripping" else None

    @property
    def keep_every(self):
        return KEEP_EVERY if self.layout == "stripping" else None

    @property
    def idle_after(self):
        return 20 * DAY if self.layout == "stripping" and self.has_idle_task else None

    @property
    def archive_to(self):
        return Client.url + ARCHIVE_PREFIX if self.has_archive else None


@cache
def _load_settings(layout, **policy):
    return load_settings(None, PRODUCT_LAYOUTS.get(layout, layout), None, policy)


@dataclass(eq=False)
class Process:
    """A simulated process, from its start until it exits or is killed."""

    name: str
    start_tick: int
    cancel_scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    store: Store | None = None
    run_id: str | None = None  # for a collector
    paused_until: float = 0.0
    is_dead: bool = False
    succeeded: bool = False

    def now(self):
        return self.store.context.bucket_target.bucket.now()

    def kill(self):
        self.is_dead = True
        self.cancel_scope.cancel()


class Simulation:
    def __init__(self, setup, layout_class, random):
        self.setup = setup
        self.random = random
        self.loop = VirtualLoop()
        self.bucket = Bucket(
            lambda: START_TIME + self.loop.time(),
            versioned=setup.versioned,
            honours_conditions=setup.guard == "etag",
            page_size=setup.page_size,
        )
        self.layout = layout_class(self)
        self.checker = Checker(self, self.layout)
        self.run_ids: list[str] = []
        self.released_hold_ids: set[str] = set()
        self.injects_faults = True
        self.counts = Counter()
        self.events = []
        self._trigger_listeners = {}  # for each callback, whether it accepts only data writes
        self._process_counts = Counter()

    def record_event(self, *fields):
        self.events.append((self.loop.time(), *fields))

    def to_absolute_key(self, relative_key):
        return self.setup.prefix + relative_key

    def to_relative_key(self, key):
        return key.removeprefix(self.setup.prefix)

    @asynccontextmanager
    async def run_process(self, role, prefix=None):
        """Run the block as a new process, which may be killed or raise any documented error."""
        setup = self.setup
        self._process_counts[role] += 1
        process = Process(f"{role}-{self._process_counts[role]}", next(self.bucket.ticks))
        settings = _load_settings(setup.layout, **{name: getattr(setup, name) for name in POLICY_FIELDS})
        target = Target(Client(self, process), prefix or setup.prefix, tuple(settings.rules.frameworks))
        process.store = Store(TargetContext(target, settings, RunOptions(destructive=True)))
        token = CURRENT_PROCESS.set(process)
        status = "killed"
        try:
            with process.cancel_scope:
                yield process
                process.succeeded = True
                status = "succeeded"
        except RetentionRefused as refusal:
            status = f"refused ({refusal.reason})"
            self.checker.require(refusal.reason != "no_guard", 7, "the store's guard was not recognised")
            self.checker.require(refusal.reason != "corrupt", 2, f"a granted read failed: {refusal}")
        except (StoreError, JournalError):
            status = "failed"
        except ProcessKilled:
            pass
        finally:
            CURRENT_PROCESS.reset(token)
        self.record_event(process.name, status)
        self.counts[f"{role} {status}"] += 1

    def draw_fault(self, process, weight):
        """Return the fault for a request of `process`, or None. `weight` multiplies the fault rate."""
        if not self._should_inject_fault(process, weight):
            return None
        fault = self.random.choice(self.setup.faults)
        self.counts[f"fault: {fault}"] += 1
        return fault

    def draw_key_failure(self, process):
        """Return whether one key of a batch request of `process` fails."""
        if not self._should_inject_fault(process, weight=1):
            return False
        self.counts["fault: key fails"] += 1
        return True

    def _should_inject_fault(self, process, weight):
        if not self.injects_faults or process.is_dead:
            return False
        return self.random.random() < self.setup.fault_rate * weight

    def call_on_trigger(self, timeout, callback, *, probability=1, only_data_writes=False):
        """Call `callback` once: with `probability` at each trigger, and at the latest after `timeout`."""

        def run_callback():
            timer.cancel()
            del self._trigger_listeners[on_trigger]
            callback()

        def on_trigger():
            if self.random.random() < probability:
                run_callback()

        delay = timeout * self.random.choice((1, self.random.random()))
        timer = self.loop.call_detached(delay, run_callback)
        self._trigger_listeners[on_trigger] = only_data_writes

    def fire_trigger(self, is_data_write=False):
        """Notify one random listener, and return whether there was any.

        Args:
            is_data_write: The request is a write or a delete outside the control directory.
        """
        listeners = [
            listener
            for listener, only_data_writes in self._trigger_listeners.items()
            if is_data_write or not only_data_writes
        ]
        if listeners:
            self.random.choice(listeners)()
        return bool(listeners)

    def schedule_triggers(self, duration):
        """Fire three triggers at random times in the next `duration` seconds."""
        for _ in range(3):
            self.loop.call_detached(duration * self.random.random(), self.fire_trigger)

    async def wait_for_trigger(self):
        """Wait for a trigger, or for a random timeout."""
        triggered = asyncio.Event()
        timeout = self.random.choice((1, 10, 100, 2000))
        only_data_writes = timeout > 10 and self.random.random() < 0.6
        self.call_on_trigger(timeout, triggered.set, only_data_writes=only_data_writes)
        await triggered.wait()
