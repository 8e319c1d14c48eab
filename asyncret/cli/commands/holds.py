"""The `hold` commands."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Exit, Option

from asyncret.cli.app import command, create_app
from asyncret.cli.logs import print_stderr
from asyncret.cli.options import IdArgument, JsonFlag, KeyArgument, TargetArgument, TargetArguments

DEFAULT_WAIT_SECONDS = 30  # repeats the library's default, which `--help` must not import

app = create_app("Protect keys from every collector.")

TtlOption = Annotated[
    str | None,
    Option(metavar="D", help="How long it lasts. Default: 24h for restore, unlimited for evidence."),
]
ReasonOption = Annotated[str | None, Option(metavar="TEXT", help="Why the keys are held.")]
OwnerOption = Annotated[
    str | None, Option(metavar="NAME", help="Whom to ask. Default: this user and process.")
]
WaitOption = Annotated[
    float, Option(metavar="SECONDS", min=0, help="How long to wait for a wave that is deleting.")
]


class HoldKind(StrEnum):
    RESTORE = "restore"
    EVIDENCE = "evidence"


@command(app, "add")
async def add_hold(
    target: TargetArgument,
    keys: Annotated[
        list[str],
        Argument(
            metavar="KEY...",
            help="Relative to TARGET, or full URLs or paths. A prefix covers all keys below it.",
        ),
    ],
    kind: Annotated[HoldKind, Option(help="restore while reading; evidence to keep.")],
    connection: TargetArguments,
    ttl: TtlOption = None,
    reason: ReasonOption = None,
    owner: OwnerOption = None,
    wait: WaitOption = DEFAULT_WAIT_SECONDS,
    as_json: JsonFlag = False,
) -> None:
    """Add a hold, and print its id."""
    from asyncret.cli.output.holds import print_granted_hold

    async with connection.open_store(target) as store:
        hold = await store.add_hold(*keys, kind=kind.value, ttl=ttl, wait=wait, reason=reason, owner=owner)
        print_granted_hold(hold, as_json=as_json)


@command(app, "list")
async def list_holds(target: TargetArgument, connection: TargetArguments, as_json: JsonFlag = False) -> None:
    """Show the holds on TARGET."""
    from asyncret.cli.output.holds import print_holds

    async with connection.open_store(target) as store:
        print_holds(await store.holds(), as_json=as_json)


@command(app, "renew")
async def renew_hold(
    target: TargetArgument,
    hold_id: IdArgument,
    connection: TargetArguments,
    ttl: TtlOption = None,
    wait: WaitOption = DEFAULT_WAIT_SECONDS,
) -> None:
    """Restart a hold's TTL."""
    from asyncret.cli.output.holds import print_granted_hold

    async with connection.open_store(target) as store:
        print_granted_hold(await store.renew_hold(hold_id, ttl=ttl, wait=wait), as_json=False)


@command(app, "release")
async def release_hold(target: TargetArgument, hold_id: IdArgument, connection: TargetArguments) -> None:
    """End a hold."""
    async with connection.open_store(target) as store:
        await store.release_hold(hold_id)
    print_stderr(f"released {hold_id}")


@command(app, "run")
async def run_under_hold(
    target: TargetArgument,
    key: KeyArgument,
    child_arguments: Annotated[list[str], Argument(metavar="-- COMMAND...")],
    connection: TargetArguments,
    ttl: Annotated[str, Option(metavar="D", help="How long the hold outlives a crash.")] = "2m",
    reason: ReasonOption = None,
    owner: OwnerOption = None,
    wait: WaitOption = DEFAULT_WAIT_SECONDS,
) -> None:
    """Keep a restore hold while COMMAND runs, and stop it if the hold is lost."""
    from asyncret.cli.child_process import check_executable, run_child

    check_executable(child_arguments[0])
    async with (
        connection.open_store(target) as store,
        store.hold(key, ttl=ttl, wait=wait, reason=reason, owner=owner),
    ):
        status = await run_child(child_arguments)
    raise Exit(status)


@command(app, "commit")
async def commit_manifest(
    target: TargetArgument,
    task: Annotated[str, Argument(metavar="TASK")],
    keys: Annotated[list[str], Argument(metavar="KEY...", help="Uploaded objects, relative to TARGET.")],
    connection: TargetArguments,
    corpus: Annotated[str, Option(metavar="NAME")] = "swarm",
    sequence: Annotated[int | None, Option(metavar="N", help="Default: the training run's next.")] = None,
    wait: WaitOption = DEFAULT_WAIT_SECONDS,
) -> None:
    """Write a native manifest for uploaded objects, under a pin, and print its key."""
    async with connection.open_store(target) as store:
        checkpoint = await store.commit(task, keys, corpus=corpus, sequence=sequence, wait=wait)
    print(checkpoint.checkpoint_id)
