"""Fixtures for every test: servers on loopback, and settings that cannot reach anyone's own store."""

import gc
import os
import uuid
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TypeVar

import pytest
from hypothesis import HealthCheck, settings

from tests.support.aws_sim import AwsSim, serve_aws
from tests.support.fake_bucket import FakeBucket, unfired_hooks
from tests.support.launch import PROGRAMS, ROOT, MissingProgram, bind_socket, run_server
from tests.support.s3sim import Sim, serve
from tests.support.servers import Server, SimServer, build_aws_environment, is_user_setting

Report = TypeVar("Report", pytest.TestReport, pytest.CollectReport)

settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(scope="session", autouse=True)
def isolated_settings(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Point any client without an explicit endpoint at a loopback port that refuses connections."""
    with pytest.MonkeyPatch.context() as patch, bind_socket() as closed_socket:
        for name in list(filter(is_user_setting, os.environ)):
            patch.delenv(name)
        for name, value in build_aws_environment(
            f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        ).items():
            patch.setenv(name, value)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
        yield


@pytest.fixture(autouse=True)
def user_cache_path(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """A user cache directory for this test alone, which does not exist yet."""
    path = tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(path))
        yield path


def run_or_skip(name: str) -> Iterator[Server]:
    try:
        with run_server(name) as server:
            yield server
    except MissingProgram as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def moto_server() -> Iterator[Server]:
    yield from run_or_skip("moto")


@pytest.fixture(scope="session")
def minio_server() -> Iterator[Server]:
    yield from run_or_skip("minio")


@pytest.fixture(scope="session")
def seaweedfs_server() -> Iterator[Server]:
    yield from run_or_skip("seaweedfs")


@pytest.fixture
def sim() -> Sim:
    return Sim(latency=False)


@pytest.fixture
def sim_server(sim: Sim) -> Iterator[Server]:
    with serve(sim) as endpoint, SimServer(sim, endpoint) as server:
        yield server


@pytest.fixture
def aws() -> AwsSim:
    return AwsSim()


@pytest.fixture
def aws_server(aws: AwsSim) -> Iterator[Server]:
    with serve_aws(aws) as server:
        yield server


def pytest_configure() -> None:
    """Collect garbage as seldom as the command does. By default, that takes a tenth of the tests' time."""
    gc.set_threshold(50_000, 50, 100)


def pytest_collection_finish() -> None:
    gc.freeze()  # the modules and the test items live until the end


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Mark each test that is in tests/integration, or that uses a real server's fixture or name."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = {*item.fixturenames, *(value for value in parameters if isinstance(value, str))}
        uses_server = any(name.removesuffix("_server") in PROGRAMS for name in names)
        if uses_server or item.path.is_relative_to(ROOT / "tests/integration"):
            item.add_marker("integration")


def fail_if_skipped(report: Report) -> Report:
    required = os.environ.get("ASYNCRET_REQUIRE_SERVERS") == "1"
    if required and report.skipped and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"ASYNCRET_REQUIRE_SERVERS=1 allows no skips. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup() -> Generator[None, None, None]:
    unfired_hooks.clear()
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    """Fails a test that passed although one of its `FakeBucket.before` hooks never fired."""
    yield
    if calls := [f"before({hook.operation!r}, {hook.key_substring!r})" for hook in unfired_hooks]:
        pytest.fail(
            f"these hooks never fired, so the test missed its race: {', '.join(calls)}", pytrace=False
        )


@pytest.fixture
def fake_bucket() -> FakeBucket:
    return FakeBucket()


@pytest.fixture(params=["etag", "versioned"])
def versioned_bucket(request: pytest.FixtureRequest) -> FakeBucket:
    """A versioned bucket, under each exact guard."""
    return FakeBucket(versioned=True, honours_conditions=request.param == "etag")
