"""The `data` commands, for named data."""

import logging
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from asyncret.cli.app import command, create_app
from asyncret.cli.exit_codes import ExitCode, exit_with_error
from asyncret.cli.logs import print_logged_warnings, print_stderr, print_warning
from asyncret.cli.options import GuardOption, IdArgument, JsonFlag, TargetArgument, TargetArguments

if TYPE_CHECKING:
    from asyncret.artifacts.named_data.items import Removed
    from asyncret.artifacts.named_data.store import NamedData
    from asyncret.sources.scopes.records import RunKind

app = create_app("Versioned, named data, with a lifetime and a history of its own.")

NameArgument = Annotated[str, Argument(metavar="NAME", help="The item's current or former name.")]
VersionOption = Annotated[int | None, Option("--version", metavar="N", min=1, help="One version.")]
TagsOption = Annotated[
    list[str] | None, Option("--tag", metavar="KEY[=VALUE]", help="A tag. May be repeated.")
]
OwnerOption = Annotated[
    str | None, Option("--owner", metavar="OWNER", help="Required if several owners use NAME.")
]
OwnerFilterOption = Annotated[str | None, Option("--owner", metavar="OWNER", help="Only this owner's items.")]
DryRunFlag = Annotated[bool, Option("--dry-run", help="Report what would be deleted, and write nothing.")]


@dataclass
class CorpusArguments(TargetArguments):
    """Where the named data is."""

    corpus: Annotated[str, Option(metavar="NAME", help="The corpus that contains the items.")] = "swarm"

    @asynccontextmanager
    async def open_data(self, target: str, guard: str | None = None) -> AsyncIterator["NamedData"]:
        from asyncret.events import Event, TrimFailed

        def handle_event(event: Event) -> None:
            if isinstance(event, TrimFailed):
                print_warning(f"old versions were not trimmed: {event.error}")

        # The commands print warnings from results and events, so the library's log would repeat them.
        logging.getLogger("asyncret").addHandler(logging.NullHandler())
        async with (
            self.open_store(target, guard=guard, listener=handle_event) as store,
            store.data(corpus=self.corpus) as data,
        ):
            yield data


@command(app, "put")
async def put_item(
    target: TargetArgument,
    name: NameArgument,
    file: Annotated[Path, Argument(metavar="FILE")],
    arguments: CorpusArguments,
    owner: Annotated[str, Option("--owner", metavar="OWNER", help="Each owner has its own item NAME.")],
    tags: TagsOption = None,
    content_type: Annotated[str | None, Option(metavar="TYPE", help="Default: by FILE's extension.")] = None,
    lifetime: Annotated[str | None, Option(metavar="D", help="Or infinite, job or workflow.")] = None,
    history: Annotated[str | None, Option(metavar="N|D", help="Versions to keep, or unbounded.")] = None,
    run_id: Annotated[str | None, Option(metavar="ID", help="Of the owning job or workflow.")] = None,
    if_version: Annotated[
        int | None,
        Option(metavar="N", min=0, help="Refuse unless N is the latest version; 0 for a new item."),
    ] = None,
    if_sha256: Annotated[
        str | None, Option(metavar="HEX", help="With --if-version: refuse unless it has this checksum.")
    ] = None,
    schema: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="A pydantic model for FILE; MODULE may be a .py file.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Reject a mismatch with --schema; do not warn.")] = False,
    guard: GuardOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Add a file as an item's next version. An omitted policy is unchanged."""
    import mimetypes

    from asyncret.artifacts.named_data.tags import parse_tag_options
    from asyncret.cli.output.data import print_item, print_schema_warnings
    from asyncret.cli.schema_option import import_schema

    if lifetime == "ephemeral":
        exit_with_error(
            ExitCode.BAD_INPUT, "an ephemeral item would end with this command; give another --lifetime"
        )
    schema_type = None if schema is None else import_schema(schema)
    async with arguments.open_data(target, guard) as data:
        with print_schema_warnings():
            item = await data.put(
                name,
                file,
                owner=owner,
                tags=parse_tag_options(tags or []),
                content_type=content_type or (None if schema else mimetypes.guess_type(file)[0]),
                lifetime=lifetime,
                history=int(history) if history and re.fullmatch(r"-?[0-9]{1,30}", history) else history,
                run_id=run_id,
                if_version=if_version,
                if_sha256=if_sha256,
                schema=schema_type,
                strict=strict,
            )
    print_item(item, f"{item.name} is at version {item.version}", as_json=as_json)


@command(app, "get")
async def get_item(
    target: TargetArgument,
    name: NameArgument,
    arguments: CorpusArguments,
    version: VersionOption = None,
    owner: OwnerOption = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Default: stdout.")] = None,
) -> None:
    """Write the latest version's bytes, or another's, verifying their checksum."""
    from anyio.to_thread import run_sync

    from asyncret.artifacts.transfer.extract import write_file_atomically

    async with arguments.open_data(target) as data, data.stream(name, version, owner=owner) as chunks:
        if output:
            await write_file_atomically(output, chunks)
        else:
            async for chunk in chunks:
                await run_sync(sys.stdout.buffer.write, chunk)


@command(app, "list")
async def list_items(
    target: TargetArgument,
    arguments: CorpusArguments,
    owner: OwnerFilterOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the latest version of each item."""
    from asyncret.cli.output.data import print_items

    async with arguments.open_data(target) as data:
        with print_logged_warnings("asyncret.data"):
            print_items("items", await data.list(owner=owner), as_json=as_json)


@command(app, "search")
async def search_items(
    target: TargetArgument,
    arguments: CorpusArguments,
    text: Annotated[str, Argument(metavar="[TEXT]", help="A substring of the name, or a glob.")] = "",
    tags: TagsOption = None,
    owner: OwnerFilterOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the items that match by name and have every tag."""
    from asyncret.cli.output.data import print_items

    async with arguments.open_data(target) as data:
        with print_logged_warnings("asyncret.data"):
            print_items("items", await data.search(text, tags=tags or (), owner=owner), as_json=as_json)


@command(app, "versions")
async def list_versions(
    target: TargetArgument,
    name: NameArgument,
    arguments: CorpusArguments,
    owner: OwnerOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show an item's versions, oldest first."""
    from asyncret.cli.output.data import print_items

    async with arguments.open_data(target) as data:
        print_items("versions", await data.versions(name, owner=owner), as_json=as_json)


@command(app, "rename")
async def rename_item(
    target: TargetArgument,
    name: NameArgument,
    new_name: Annotated[str, Argument(metavar="NEW")],
    arguments: CorpusArguments,
    owner: OwnerOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Rename an item. Its old name forwards to the new one."""
    from asyncret.cli.output.data import print_item

    async with arguments.open_data(target) as data:
        item = await data.rename(name, new_name, owner=owner)
    print_item(item, f"{name} now forwards to {new_name}", as_json=as_json)


@command(app, "delete")
async def delete_item(
    target: TargetArgument,
    name: NameArgument,
    arguments: CorpusArguments,
    version: VersionOption = None,
    owner: OwnerOption = None,
    dry_run: DryRunFlag = False,
    guard: GuardOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Delete an item, or one version other than its latest."""
    async with arguments.open_data(target, guard) as data:
        _report_removal(await data.delete(name, version, owner=owner, dry_run=dry_run), as_json=as_json)


@command(app, "collect")
async def collect_items(
    target: TargetArgument,
    arguments: CorpusArguments,
    dry_run: DryRunFlag = False,
    guard: GuardOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Apply every item's lifetime and history."""
    async with arguments.open_data(target, guard) as data:
        _report_removal(await data.collect(dry_run=dry_run), as_json=as_json)


@command(app, "prune")
async def prune_items(
    target: TargetArgument,
    arguments: CorpusArguments,
    defined_owners: Annotated[
        list[str], Option("--defined", metavar="OWNER", help="An owner that still exists; may be repeated.")
    ],
    dry_run: DryRunFlag = False,
    guard: GuardOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Delete the items of every owner that is not given as defined."""
    async with arguments.open_data(target, guard) as data:
        # `--defined a,b` names one owner, and would delete the items of both a and b.
        for owner in defined_owners:
            if "," in owner and not await data.list(owner=owner):
                exit_with_error(
                    ExitCode.BAD_INPUT, f"no item belongs to {owner!r}; repeat --defined for each owner"
                )
        _report_removal(await data.prune(defined_owners, dry_run=dry_run), as_json=as_json)


@command(app, "end-run")
async def end_run(
    target: TargetArgument,
    run_id: IdArgument,
    arguments: CorpusArguments,
    owner: Annotated[str, Option("--owner", metavar="OWNER", help="The run's owner.")],
    workflow: Annotated[bool, Option("--workflow", help="It is a workflow, not a job.")] = False,
) -> None:
    """Remove the record of a job or workflow, so that its items can be collected."""
    kind: RunKind = "workflow" if workflow else "job"
    async with arguments.open_data(target) as data:
        existed = await data.runs.remove(kind, run_id, owner=owner)
    if existed:
        print_stderr(f"{kind} {run_id} of {owner} has ended")
    else:
        print_warning(f"there is no record of {kind} {run_id} of {owner}")


def _report_removal(removed: "Removed", *, as_json: bool) -> None:
    """Print `removed`, and exit with an error if a delete failed."""
    from asyncret.cli.output.data import print_removed

    print_removed(removed, as_json=as_json)
    if removed.failed:
        exit_with_error(ExitCode.UNFINISHED, f"{removed.failed:,} objects could not be deleted; run it again")
