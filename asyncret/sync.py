"""The same store for synchronous code: `with asyncret.sync.open(url) as store`.

Each method is that of the async class with the same name, run on an event loop in a background thread.
Holds are renewed there, however long the caller blocks. A `with` block cannot be cancelled, so a lost hold
raises `HoldLost` when the block ends. `collect_every` and the `stream` methods have no synchronous form.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from functools import wraps
from typing import ParamSpec

from anyio.from_thread import start_blocking_portal

from asyncret import api, store
from asyncret.artifacts.checkpoints import writer
from asyncret.artifacts.file_history import store as file_history
from asyncret.artifacts.named_data import store as named_data
from asyncret.artifacts.transfer import download
from asyncret.coordination import lease
from asyncret.core.blocking import BlockingProxy, enter_async_context, wrap_context_method, wrap_method
from asyncret.sources.scopes import job_registry

_Parameters = ParamSpec("_Parameters")


class Lease(BlockingProxy[lease.Lease]):
    """What `Store.hold` yields. Call `confirm` to learn of a lost hold before the block ends."""

    confirm = wrap_method(lease.Lease.confirm)

    def check(self) -> None:
        """Raise `HoldLost` if the lease has expired, without sending a request."""
        self._wrapped.check()


class CheckpointWriter(BlockingProxy[writer.CheckpointWriter]):
    """What `Store.checkpoint` yields."""

    put = wrap_method(writer.CheckpointWriter.put)
    put_folder = wrap_method(writer.CheckpointWriter.put_folder)


class FileReader(BlockingProxy[download.FileReader]):
    """What `Store.restore` and `History.restore` yield."""

    get = wrap_method(download.FileReader.get)
    to_folder = wrap_method(download.FileReader.to_folder)
    damaged = wrap_method(download.FileReader.damaged)


class History(BlockingProxy[file_history.History]):
    """What `Store.history` yields."""

    commit = wrap_method(file_history.History.commit)
    boundaries = wrap_method(file_history.History.boundaries)
    restore = wrap_context_method(file_history.History.restore, FileReader)
    reap = wrap_method(file_history.History.reap)
    first_version = wrap_method(file_history.History.first_version)
    mark_base_unavailable = wrap_method(file_history.History.mark_base_unavailable)
    is_base_unavailable = wrap_method(file_history.History.is_base_unavailable)
    export_scope = wrap_method(file_history.History.export_scope)
    import_scope = wrap_method(file_history.History.import_scope)


class RunRegistry(BlockingProxy[job_registry.RunRegistry]):
    """The value of `NamedData.runs`."""

    add = wrap_method(job_registry.RunRegistry.add)
    remove = wrap_method(job_registry.RunRegistry.remove)
    exists = wrap_method(job_registry.RunRegistry.exists)


class NamedData(BlockingProxy[named_data.NamedData]):
    """What `Store.data` yields."""

    put = wrap_method(named_data.NamedData.put)
    get = wrap_method(named_data.NamedData.get)
    info = wrap_method(named_data.NamedData.info)
    versions = wrap_method(named_data.NamedData.versions)
    list = wrap_method(named_data.NamedData.list)
    search = wrap_method(named_data.NamedData.search)
    rename = wrap_method(named_data.NamedData.rename)
    delete = wrap_method(named_data.NamedData.delete)
    collect = wrap_method(named_data.NamedData.collect)
    prune = wrap_method(named_data.NamedData.prune)
    collecting_afterwards = wrap_context_method(named_data.NamedData.collecting_afterwards, lambda *_: None)

    @contextmanager
    def transaction(self) -> Iterator["NamedData"]:
        """Defer the calling thread's puts until the block ends. Other threads join by the yielded object."""
        with (
            enter_async_context(self._portal, self._wrapped.transaction) as bound,
            named_data.join_transaction(bound),
        ):
            yield NamedData(bound, self._portal)

    @property
    def runs(self) -> RunRegistry:
        """The registry of the jobs and workflows that own items."""
        return RunRegistry(self._wrapped.runs, self._portal)


class Store(BlockingProxy[store.Store]):
    """What `open` yields. Use `with` where `asyncret.Store` needs `async with`, and leave out `await`."""

    latest = wrap_method(store.Store.latest)
    usage = wrap_method(store.Store.usage)
    compare = wrap_method(store.Store.compare)
    query = wrap_method(store.Store.query)
    plan = wrap_method(store.Store.plan)
    explain = wrap_method(store.Store.explain)
    collect = wrap_method(store.Store.collect)
    delete = wrap_method(store.Store.delete)
    log = wrap_method(store.Store.log)
    summary = wrap_method(store.Store.summary)
    report = wrap_method(store.Store.report)
    abandon_run = wrap_method(store.Store.abandon_run)
    undo = wrap_method(store.Store.undo)
    hold = wrap_context_method(store.Store.hold, Lease)
    add_hold = wrap_method(store.Store.add_hold)
    holds = wrap_method(store.Store.holds)
    renew_hold = wrap_method(store.Store.renew_hold)
    release_hold = wrap_method(store.Store.release_hold)
    commit = wrap_method(store.Store.commit)
    checkpoint = wrap_context_method(store.Store.checkpoint, CheckpointWriter)
    restore = wrap_context_method(store.Store.restore, FileReader)
    history = wrap_context_method(store.Store.history, History)
    data = wrap_context_method(store.Store.data, NamedData)
    tasks = wrap_method(store.Store.tasks)
    finish_task = wrap_method(store.Store.finish_task)
    reopen_task = wrap_method(store.Store.reopen_task)
    init = wrap_method(store.Store.init)
    create_control = wrap_method(store.Store.create_control)
    assume_consistent = wrap_method(store.Store.assume_consistent)
    repair_control = wrap_method(store.Store.repair_control)
    verify = wrap_method(store.Store.verify)
    doctor = wrap_method(store.Store.doctor)


def _wrap_open(
    open_async: Callable[_Parameters, AbstractAsyncContextManager[store.Store]],
) -> Callable[_Parameters, AbstractContextManager[Store]]:
    @wraps(open_async)
    @contextmanager
    def open_store(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Iterator[Store]:
        with (
            start_blocking_portal() as portal,
            enter_async_context(portal, lambda: open_async(*args, **kwargs)) as async_store,
        ):
            yield Store(async_store, portal)

    return open_store


open = _wrap_open(api.open)
