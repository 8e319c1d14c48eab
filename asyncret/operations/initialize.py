"""The `init` operation: test a target's guard, detect its layouts, and write its first configuration."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from asyncret.config.loader import load_settings, parse_guard
from asyncret.config.request_options import select_request_options
from asyncret.config.subtarget import rebase_settings
from asyncret.coordination.target import Target
from asyncret.core.errors import InvalidInput
from asyncret.core.quantities import Duration, parse_retention_period
from asyncret.operations.context import TargetContext
from asyncret.operations.discovery.config_template import (
    DEFAULT_PURGE_AFTER,
    build_exists_error,
    render_configuration,
    uncomment_setting,
    validate_config_path,
    write_new_file,
)
from asyncret.operations.discovery.detection import detect_regions
from asyncret.operations.discovery.guard_check import GuardSupport, check_guard_support
from asyncret.operations.discovery.task_scan import AUTO_RULES, discover_tasks
from asyncret.sources.bucket.delete_markers import is_versioned
from asyncret_backends.errors import AccessDenied, StoreError


@dataclass(frozen=True, kw_only=True)
class InitResult:
    """What `Store.init` found and changed.

    Args:
        guard_support: What the store offers, after any change to its versioning.
        enabled_versioning: This call enabled versioning on the bucket.
        is_file_changed: False if the file existed and is unchanged.
    """

    guard_support: GuardSupport
    enabled_versioning: bool
    is_file_changed: bool


async def initialize_target(
    context: TargetContext,
    path: Path,
    *,
    enable_versioning: bool,
    guard: str | None,
    purge_after: Duration | None,
) -> InitResult:
    """As `Store.init`. The bucket is changed only after all input has been validated."""
    target = context.bucket_target
    if not isinstance(enable_versioning, bool):
        raise InvalidInput(f"enable_versioning: {enable_versioning!r} is not True or False")
    chosen_settings = {}
    if parse_guard(context.settings.guard if guard is None else guard) == "recheck":
        chosen_settings["guard"] = "recheck"
    if purge_after is not None:
        chosen_settings["purge_after"] = _format_purge_after(purge_after)
    is_update = bool(enable_versioning or chosen_settings) and path.is_file()  # noqa: ASYNC240 - one stat
    if not is_update:
        validate_config_path(path)  # also before the scan, which can take long

    support = await check_guard_support(target)
    must_enable = enable_versioning and not support.is_versioned
    if must_enable:
        _require_versioning_support(target, support)
        # Versions from an earlier period of versioning may be someone's backup.
        if not support.may_have_old_versions:
            chosen_settings.setdefault("purge_after", DEFAULT_PURGE_AFTER)

    if is_update:
        updated_content = _render_update(context, path, chosen_settings)
        if updated_content is None and not enable_versioning:
            raise build_exists_error(path)
    else:
        text = await _render_new_file(context, path, {**_list_placeholders(support), **chosen_settings})
    if must_enable:
        await _enable_versioning(target)
        support = replace(
            support,
            has_exact_guard=True,
            is_versioned=True,
            may_have_old_versions=True,
            can_enable_versioning=False,
        )
    if not is_update:
        write_new_file(path, text)
    elif updated_content is not None:
        path.write_bytes(updated_content)  # noqa: ASYNC240 - one small file
    return InitResult(
        guard_support=support,
        enabled_versioning=must_enable,
        is_file_changed=not is_update or updated_content is not None,
    )


def _format_purge_after(purge_after: Duration) -> str:
    try:
        seconds = parse_retention_period(purge_after)
    except ValueError as error:
        raise InvalidInput(f"--purge-after: {error}") from None
    return purge_after.strip() if isinstance(purge_after, str) else f"{math.ceil(seconds)}s"


def _require_versioning_support(target: Target, support: GuardSupport) -> None:
    if support.error:
        raise StoreError(f"versioning was not enabled, since the store could not be tested: {support.error}")
    if not support.can_enable_versioning:
        cause = (
            "the bucket's versioning excludes some of its prefixes"
            if support.may_have_old_versions
            else "it is not in a bucket that supports versioning"
        )
        raise InvalidInput(f"--enable-versioning cannot apply to {target.url}: {cause}")


def _list_placeholders(support: GuardSupport) -> dict[str, None]:
    """Return the settings that this store may need. They are written as comments unless they are chosen."""
    lacks_guard = support.has_exact_guard is False
    is_relevant = {
        "guard": lacks_guard,
        "purge_after": support.may_have_old_versions or (lacks_guard and support.can_enable_versioning),
    }
    return {name: None for name in is_relevant if is_relevant[name]}


async def _render_new_file(context: TargetContext, path: Path, settings: Mapping[str, str | None]) -> str:
    store = context.bucket_target.store
    tasks = await discover_tasks(store, AUTO_RULES)
    validate_config_path(path, [store.url + task.prefix for task in tasks])
    request_options = select_request_options({**context.settings.raw_config, **context.settings.options})
    return render_configuration(context.target, await detect_regions(store, tasks), settings, request_options)


def _render_update(context: TargetContext, path: Path, settings: Mapping[str, str]) -> bytes | None:
    """Return the file's content with its placeholders for `settings` set, or None if it has none."""
    # This refuses a file that is invalid, or is for another target.
    rebase_settings(load_settings(path, None, None, {}), context.bucket_target.store)
    original_text = text = path.read_bytes().decode()
    for name, value in settings.items():
        if not re.search(rf"^\s*{name}\s*=", text, re.MULTILINE):  # the user's own value takes precedence
            text = uncomment_setting(text, name, value)
    return None if text == original_text else text.encode()


async def _enable_versioning(target: Target) -> None:
    try:
        await target.bucket.require_versioning().enable_versioning()
    except AccessDenied as error:
        raise AccessDenied(
            f"{error}\nAsk the bucket's owner to enable versioning, or use --guard recheck"
        ) from None
    if not await is_versioned(target):
        raise StoreError(
            f"{target.bucket.url} accepted the request to enable versioning, but does not report it as "
            "enabled; try again, or use --guard recheck"
        )
