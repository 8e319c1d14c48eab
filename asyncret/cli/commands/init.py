"""The `init` command."""

import shlex
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from asyncret.cli.app import command, create_app
from asyncret.cli.default_config import DEFAULT_CONFIG_PATH
from asyncret.cli.logs import print_stderr, print_warning
from asyncret.cli.options import ConnectionArguments, GuardOption, JsonFlag

if TYPE_CHECKING:
    from asyncret.config.loader import Settings
    from asyncret.operations.context import TargetContext
    from asyncret.operations.discovery.guard_check import GuardSupport

TEXT_WIDTH = 80
NO_GUARD_CAUSE = "This store cannot make a delete conditional, and the target is not versioned."
RECHECK_EFFECT = (
    "Change nothing in the bucket. Space is freed at once, with no undo. An object that is overwritten "
    "between its last check and its delete is lost."
)

app = create_app()


@command(app, "init")
async def write_config(
    target: Annotated[str, Argument(metavar="TARGET", help="s3://bucket/prefix, or a local directory.")],
    connection: ConnectionArguments,
    config: Annotated[Path, Option(metavar="FILE", help="The file to write.")] = DEFAULT_CONFIG_PATH,
    enable_versioning: Annotated[
        bool,
        Option("--enable-versioning", help="Enable versioning on the whole bucket, and write purge_after."),
    ] = False,
    purge_after: Annotated[
        str | None,
        Option(metavar="D", help="Free deleted checkpoints after this long. With --enable-versioning: 7d."),
    ] = None,
    guard: GuardOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Detect TARGET's layouts, write a conservative configuration, and show its plan."""
    from asyncret.cli.output.plan import print_plan
    from asyncret.cli.output.progress import ProgressDisplay
    from asyncret.cli.prompts import can_prompt
    from asyncret.config.loader import parse_guard
    from asyncret.config.policy_options import format_flag

    async with connection.open_store(target, fallback_config=config) as store:
        if can_prompt() and not (enable_versioning or guard or as_json or config.exists()):
            choice = await _ask_for_guard(store.context, config, purge_after)
            enable_versioning = choice == "versioning"
            guard = "recheck" if choice == "recheck" else None
        result = await store.init(
            config,
            enable_versioning=enable_versioning,
            guard=parse_guard(guard or "auto"),
            purge_after=purge_after,
        )
    if result.enabled_versioning:
        print_stderr(f"enabled versioning on {store.context.bucket_target.bucket.url}")
    outcome = f"wrote {config}" if result.is_file_changed else f"{config} exists, and is left as it is"
    print_stderr(f"{outcome}; nothing has been deleted. Its plan:")
    with ProgressDisplay() as progress:
        async with connection.open_store(target, config=config, listener=progress.handle_event) as store:
            report = await store.plan()
    settings = store.context.settings
    print_plan(report, settings.policies, as_json=as_json)

    options = [] if config == DEFAULT_CONFIG_PATH else ["--config", str(config)]
    for name, value in connection.get_connection_options().items():
        if name not in settings.raw_config:
            options += [format_flag(name)] if value is True else [format_flag(name), value]
    _print_next_step(store.target, options, settings, result.guard_support, config)


async def _ask_for_guard(context: "TargetContext", config: Path, purge_after: str | None) -> str | None:
    """Return "versioning", "recheck", or None if the store needs neither or the user chose neither."""
    from asyncret.cli.prompts import ask_choice
    from asyncret.operations.discovery.config_template import validate_config_path
    from asyncret.operations.discovery.guard_check import check_guard_support

    validate_config_path(config)
    support = await check_guard_support(context.bucket_target)
    if support.has_exact_guard is not False:
        return None
    choices = {"recheck": RECHECK_EFFECT}
    if support.can_enable_versioning:
        choices = {"versioning": _describe_versioning(support, purge_after), **choices}
    print_stderr(NO_GUARD_CAUSE)
    return await ask_choice("How should asyncret delete?", choices)


def _describe_versioning(support: "GuardSupport", purge_after: str | None) -> str:
    from asyncret.operations.discovery.config_template import DEFAULT_PURGE_AFTER

    if purge_after or not support.may_have_old_versions:
        purging = (
            f"can be undone for {purge_after or DEFAULT_PURGE_AFTER}; a collect after that frees its space"
        )
    else:
        purging = "frees no space until you set purge_after, which also destroys versions from before"
    return (
        f"Enable versioning on the whole bucket. No write can be lost. A delete {purging}. For the bucket's "
        "other users, deletes and overwrites stop freeing space too, and asyncret purges only old versions "
        "of checkpoints in this target. Versioning can be suspended, but never removed."
    )


def _print_next_step(
    target: str, options: list[str], settings: "Settings", support: "GuardSupport", config: Path
) -> None:
    """Print only commands that the store and `settings` allow. `options` are those that each needs."""

    def format_command(*arguments: str) -> str:
        return shlex.join(["asyncret", *arguments, *options])

    print_stderr("")
    if support.is_versioned and not any(policy.purge_after for policy in settings.policies or ()):
        print_warning(
            f"the bucket is versioned, so deletes free no space until {config} sets purge_after. That also "
            "destroys the old versions that checkpoints already have"
        )
    if support.has_exact_guard is None:
        print_warning(f"could not test whether this store deletes safely: {support.error}")
        print_stderr(f"Next, see what these credentials lack:\n  {format_command('doctor', target)}")
    elif support.has_exact_guard or settings.guard == "recheck":
        print_stderr(f"To delete what has expired, now or later:\n  {format_command('collect')}")
    else:
        print_stderr(f"{NO_GUARD_CAUSE}\nTo delete, choose a guard:")
        if support.can_enable_versioning:
            print_stderr(f"\n  {format_command('init', target, '--enable-versioning')}")
            print_stderr(_indent_paragraph(_describe_versioning(support, None)))
        print_stderr(f"\n  {format_command('collect', '--guard', 'recheck')}")
        print_stderr(_indent_paragraph(RECHECK_EFFECT))


def _indent_paragraph(text: str) -> str:
    return textwrap.fill(text, TEXT_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 4)
