"""The `save` and `restore` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from asyncret.cli.app import command, create_app
from asyncret.cli.options import JsonFlag, TargetArgument, TargetArguments
from asyncret.core.sanitize import escape_control_characters

app = create_app()

TaskArgument = Annotated[
    str, Argument(metavar="TASK", help="A training run, or another sequence of checkpoints.")
]
DirectoryArgument = Annotated[Path, Argument(metavar="DIRECTORY")]
CorpusOption = Annotated[str, Option(metavar="NAME", help="The corpus that it belongs to.")]


@command(app, "save")
async def save_checkpoint(
    target: TargetArgument,
    task: TaskArgument,
    directory: DirectoryArgument,
    connection: TargetArguments,
    repair: Annotated[
        bool, Option("--repair", help="Verify stored content, and replace it if corrupt.")
    ] = False,
    corpus: CorpusOption = "swarm",
    as_json: JsonFlag = False,
) -> None:
    """Commit a directory as a training run's next checkpoint, uploading only what is new."""
    from asyncret.cli.output.console import print_json
    from asyncret.operations.reports.formatting import format_size

    async with (
        connection.open_store(target) as store,
        store.checkpoint(task, corpus=corpus, repair=repair) as writer,
    ):
        await writer.put_folder(directory)
    checkpoint = writer.committed
    total_bytes = sum(file.size for file in writer.files.values())
    if as_json:
        print_json(
            {
                "task_id": task,
                "sequence": checkpoint.sequence,
                "key": checkpoint.checkpoint_id,
                "files": len(writer.files),
                "bytes": total_bytes,
                "uploaded_bytes": writer.uploaded_bytes,
            }
        )
    else:
        print(
            f"saved {task} {checkpoint.sequence}: {len(writer.files):,} files, {format_size(total_bytes)}, "
            f"{format_size(writer.uploaded_bytes)} uploaded"
        )


@command(app, "restore")
async def restore_checkpoint(
    target: TargetArgument,
    task: TaskArgument,
    directory: DirectoryArgument,
    connection: TargetArguments,
    sequence: Annotated[int | None, Option(metavar="N", help="Default: the latest complete one.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that differ.")] = False,
    corpus: CorpusOption = "swarm",
    as_json: JsonFlag = False,
) -> None:
    """Write a checkpoint's files to a directory, under a hold, verifying their checksums."""
    from asyncret.cli.output.console import print_json
    from asyncret.core.errors import Corrupt
    from asyncret.operations.reports.formatting import format_size

    async with (
        connection.open_store(target) as store,
        store.restore(task, sequence, corpus=corpus) as checkpoint,
    ):
        try:
            await checkpoint.to_folder(directory, overwrite=overwrite)
        except Corrupt as error:
            raise Corrupt(
                f"{error}.\nNothing was restored. `save --repair` of a good copy fixes it"
            ) from None
    if as_json:
        print_json(
            {
                "task_id": task,
                "sequence": checkpoint.sequence,
                "key": checkpoint.key,
                "files": len(checkpoint.names),
                "bytes": checkpoint.size,
            }
        )
    else:
        print(
            f"restored {task} {checkpoint.sequence} to {escape_control_characters(str(directory))}: "
            f"{len(checkpoint.names):,} files, {format_size(checkpoint.size)}"
        )
