"""A spool that a worker thread and the event loop use at once."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from asyncret.core.spool import Spool


@pytest.mark.parametrize("operation", ["get", "put"])
def test_spool_get_interrupted_by_another_thread_returns_its_own_list(monkeypatch, operation):
    spool = Spool(list[str])
    first, second, _ = (spool.put([key]) for key in "abc")
    read, futures = spool._file.read, []

    def read_after_other_thread(length):
        monkeypatch.undo()
        futures.append(pool.submit(getattr(spool, operation), second if operation == "get" else ["d"]))
        wait(futures, timeout=0.05)
        return read(length)

    monkeypatch.setattr(spool._file, "read", read_after_other_thread)
    with ThreadPoolExecutor(1) as pool:
        assert spool.get(first) == ["a"]
    result = futures[0].result()
    assert result == ["b"] if operation == "get" else spool.get(result) == ["d"]
