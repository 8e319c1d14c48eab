"""`asyncret.open`, the library's entry point."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Literal, Never, NotRequired, TypedDict

from asyncret.config.policy_options import PolicyOptions, check_option_names
from asyncret.config.protection import ListArgument
from asyncret.config.request_options import ServerSideEncryption
from asyncret.core.quantities import Duration
from asyncret.events import Listener
from asyncret.layouts.framework import Framework
from asyncret.operations.connect import open_context
from asyncret.operations.context import OpenArguments, PathArgument
from asyncret.store import Store
from asyncret_backends.store import ObjectStore
from asyncret_journal.log import Journal

# For editors to complete. Any other name is a layout of the configuration or of `layouts`.
LayoutName = Literal[
    "auto",
    "files",
    "native",
    "accelerate",
    "composer",
    "deepspeed",
    "detectron2",
    "fairseq",
    "huggingface",
    "keras",
    "kohya",
    "lerobot",
    "levanter",
    "lightning",
    "megatron",
    "mmengine",
    "nanotron",
    "nemo",
    "nemo-rl",
    "olmo",
    "orbax",
    "ray-train",
    "stable-baselines3",
    "tensorflow",
    "timm",
    "torch-dcp",
    "torchtune",
    "verl",
]


class KeepBest(TypedDict):
    """Keeps the `count` checkpoints of each series with the lowest or highest `metric`. The default is 1."""

    metric: str
    mode: Literal["min", "max"]
    count: NotRequired[int]


@asynccontextmanager
async def open(
    target: PathArgument | ObjectStore | None = None,
    *,
    config: PathArgument | Mapping[str, Any] | None = None,
    layout: LayoutName | str | Framework | None = None,
    layouts: Iterable[Framework] = (),
    include_checkpoints: bool = False,
    max_age: Duration | Literal["keep"] | None = None,
    settle: Duration | None = None,
    idle_after: Duration | None = None,
    idle_keep_last: int | None = None,
    drop_optimizer_after: Duration | None = None,
    keep_last: int | None = None,
    keep_hourly: int | None = None,
    keep_daily: int | None = None,
    keep_weekly: int | None = None,
    keep_monthly: int | None = None,
    keep_every: int | None = None,
    keep_best: KeepBest | Literal["auto"] | None = None,
    max_checkpoints: int | str | None = None,
    max_bytes: int | str | None = None,
    purge_after: Duration | None = None,
    abort_uploads_after: Duration | None = None,
    archive_to: PathArgument | None = None,
    archive_storage_class: str | None = None,
    grace: Duration | Literal["none"] | None = None,
    notify: str | Sequence[str] | None = None,
    protect: ListArgument | None = None,
    protect_mlflow: str | None = None,
    guard: Literal["auto", "recheck"] | None = None,
    journal: PathArgument | Journal | None = None,
    destructive: bool | None = None,
    dry_run: bool = False,
    endpoint_url: str | None = None,
    session: Any = None,
    server_side_encryption: ServerSideEncryption | None = None,
    sse_kms_key_id: str | None = None,
    requester_pays: bool | None = None,
    expected_bucket_owner: str | None = None,
    concurrency: int | None = None,
    max_delete: int | str | None = None,
    max_rate: float | None = None,
    scheduler: str | None = None,
    listener: Listener | None = None,
    **unknown: Never,
) -> AsyncIterator[Store]:
    """Open a target as a `Store`, for the duration of an `async with` block.

    Args:
        target: `s3://bucket/prefix`, a local directory, an inventory document or an `ObjectStore`.
            Defaults to the configuration's `target`.
        config: A TOML file, or a mapping of the same shape.
        layout: The layout of the whole target, in place of the configuration's rules.
        layouts: Custom frameworks, which the configuration's rules can name.
        include_checkpoints: Let `layout="files"` expire the files of recognized checkpoints.
        max_age: Only what is older than this is deleted, such as `"30d"`. With the arguments down to
            `grace` it forms one policy, in place of the configuration's.
        settle: Nothing that was written within this time is deleted. Defaults to one hour.
        idle_after: A task with no write for this long has ended, so its latest checkpoint can expire.
        idle_keep_last: Once a task has ended, keep only this many of the newest checkpoints of each series,
            and what `keep_best`, a hold, a protection or a reference keeps.
        drop_optimizer_after: Delete the optimizer files of a kept checkpoint that is this old, unless it is
            held or protected, or an active task would resume from it.
        keep_last: Keep this many of the newest checkpoints of each series.
        keep_hourly: Keep the newest checkpoint in each of this many hours that have one.
        keep_daily: The same for days.
        keep_weekly: The same for weeks.
        keep_monthly: The same for months.
        keep_every: Keep the checkpoints whose step is a multiple of this.
        keep_best: Keep the best checkpoints by a metric, or with `"auto"` by each validation metric.
        max_checkpoints: Expire the checkpoints of a series beyond this count, whatever their age.
        max_bytes: Expire the oldest checkpoints beyond this total size, such as `"2TB"`.
        purge_after: In a versioned bucket, remove old versions this long after they were hidden.
        abort_uploads_after: Abort multipart uploads that are older than this.
        archive_to: An `s3://` prefix or a directory, to which whatever would be deleted is first copied.
        archive_storage_class: The storage class of those copies, such as `"GLACIER_IR"`.
        grace: Remove only what a run's journaled plan named at least this long ago, such as `"7d"`.
        notify: Apprise URLs, which are told what is pending and of failed runs. `${NAME}` is replaced by
            that environment variable. They replace the configuration's top-level `notify`.
        protect: Text or CSV files, as paths or `s3://` URLs. Each line or cell that is a URL or key in the
            target keeps that checkpoint or prefix. They add to the configuration's.
        protect_mlflow: The URL of an MLflow server. The source of each registered model version is kept.
        guard: `"recheck"` accepts the weaker guard on a store that supports no exact one.
        journal: A file, a directory, an `s3://` prefix or a `Journal`. Defaults to the control directory.
        destructive: Whether runs delete. Overrides `SWARM_RETENTION_DESTRUCTIVE`.
        dry_run: Journal plans and delete nothing, whatever `destructive` is.
        endpoint_url: The S3 endpoint. Defaults to the usual AWS settings.
        session: The `aioboto3.Session` to connect with.
        server_side_encryption: The encryption to request for every object that is written to S3. This and
            the next three override the configuration's keys, and apply to every bucket that is opened.
        sse_kms_key_id: The id, ARN or alias of the KMS key. Alone, it implies `"aws:kms"`.
        requester_pays: Accept the charges of a Requester Pays bucket.
        expected_bucket_owner: An AWS account id. S3 denies each request to a bucket of another account.
        concurrency: The maximum number of concurrent S3 requests.
        max_delete: Refuse a plan with more objects than this count, or percentage such as `"10%"`.
        max_rate: The maximum number of objects deleted in a second.
        scheduler: The address of a Dask scheduler, over whose workers plans and runs are sharded.
        listener: A function that is called with each event of `asyncret.events`.
        **unknown: Rejected, with an error that suggests the nearest option.

    Raises:
        InvalidInput: An argument or the configuration is invalid. Nothing was written.
        StoreError: The connection to the store could not be set up.
        JournalError: The journal file could not be read.
    """
    check_option_names(unknown)
    policy = PolicyOptions(
        max_age=max_age,
        settle=settle,
        idle_after=idle_after,
        idle_keep_last=idle_keep_last,
        drop_optimizer_after=drop_optimizer_after,
        keep_last=keep_last,
        keep_hourly=keep_hourly,
        keep_daily=keep_daily,
        keep_weekly=keep_weekly,
        keep_monthly=keep_monthly,
        keep_every=keep_every,
        keep_best=keep_best,
        max_checkpoints=max_checkpoints,
        max_bytes=max_bytes,
        purge_after=purge_after,
        abort_uploads_after=abort_uploads_after,
        archive_to=archive_to,
        archive_storage_class=archive_storage_class,
        grace=grace,
        notify=notify,
    )
    arguments = OpenArguments(
        target=target,
        config=config,
        layout=layout,
        layouts=tuple(layouts),
        include_checkpoints=include_checkpoints,
        protect=protect,
        protect_mlflow=protect_mlflow,
        guard=guard,
        policy=policy,
        journal=journal,
        endpoint_url=endpoint_url,
        request_options={
            "server_side_encryption": server_side_encryption,
            "sse_kms_key_id": sse_kms_key_id,
            "requester_pays": requester_pays,
            "expected_bucket_owner": expected_bucket_owner,
        },
        concurrency=concurrency,
        destructive=False if dry_run else destructive,
        session=session,
        max_delete=max_delete,
        max_rate=max_rate,
        scheduler=scheduler,
        listener=listener,
    )
    async with open_context(arguments) as context:
        yield Store(context)
