"""Arguments, options and option groups that several commands share.

An option group is a dataclass. The `command` decorator expands it into one option for each field.
"""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from asyncret.cli.default_config import (
    check_protection_not_bypassed,
    find_covering_config,
    find_default_config,
)

if TYPE_CHECKING:
    from asyncret.store import Store

TARGET_HELP = "s3://bucket/prefix, a local directory, or an inventory document."
MAX_INTEGER_DIGITS = 29


def _option(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, show_default=False)


# `OptionalTargetCommand` supplies it if it is omitted.
TargetArgument = Annotated[
    str, Argument(metavar="[TARGET]", help=f"{TARGET_HELP} Default: the configuration's.")
]
OptionalTargetArgument = Annotated[
    str | None, Argument(metavar="[TARGET]", help=f"{TARGET_HELP} Default: the configuration's.")
]
KeyArgument = Annotated[
    str,
    Argument(metavar="KEY", help="An object or a checkpoint: relative to TARGET, or its full URL or path."),
]
IdArgument = Annotated[str, Argument(metavar="ID")]

JsonFlag = Annotated[bool, Option("--json", help="Print one JSON object.")]
DetailsFlag = Annotated[bool, Option("--details", help="Add the result for each object.")]
ConfigOption = Annotated[Path | None, _option("FILE", "Rules and policies. Default: ./asyncret.toml.")]
LayoutOption = Annotated[
    str | None, _option("NAME", "auto, files, native, or a framework such as huggingface.")
]
JournalOption = Annotated[str | None, _option("PATH_OR_URL", "Default: the control directory.")]
GuardOption = Annotated[str | None, _option("recheck", "Accept the weaker guard if there is no exact one.")]
HtmlOption = Annotated[Path | None, _option("FILE", "Also write one self-contained page.")]
PriceOption = Annotated[float | None, _option("P", "The price per GB-month. Default: 0.023.")]
MetricsFileOption = Annotated[
    Path | None, _option("FILE", "Write Prometheus metrics here after a run, even a failed one.")
]
SchedulerOption = Annotated[
    str | None, Option("--scheduler", metavar="tcp://...", help="Distribute the work over this Dask cluster.")
]


@dataclass
class ConnectionArguments:
    """How to reach the store."""

    endpoint_url: Annotated[str | None, _option("URL", "Default: the usual AWS settings.")] = None
    server_side_encryption: Annotated[
        str | None, _option("ALGORITHM", "For writes: AES256, aws:kms or aws:kms:dsse.")
    ] = None
    sse_kms_key_id: Annotated[str | None, _option("KEY", "The KMS key for writes.")] = None
    requester_pays: Annotated[bool, Option("--requester-pays", help="Accept the bucket's charges.")] = False
    expected_bucket_owner: Annotated[
        str | None, _option("ACCOUNT", "Fail if another AWS account owns a bucket.")
    ] = None

    def get_connection_options(self) -> dict[str, Any]:
        """Return this class's flags that are set, as keyword arguments of `asyncret.open`."""
        options = {field.name: getattr(self, field.name) for field in fields(ConnectionArguments)}
        return {name: value for name, value in options.items() if value not in (None, False)}

    def load_connection_options(self, target: str | None, config: Path | None = None) -> dict[str, Any]:
        """Like `get_connection_options`, with defaults from `config` or ./asyncret.toml."""
        from asyncret.config.loader import read_request_options

        path = config or find_covering_config(target)
        return (read_request_options(path) if path else {}) | self.get_connection_options()

    def open_store(
        self, target: str | None, *, fallback_config: Path | None = None, **options: Any
    ) -> AbstractAsyncContextManager["Store"]:
        """Call `asyncret.open` with this group's values and `options`.

        Without a `config`, the request settings still come from `fallback_config` or ./asyncret.toml,
        because a bucket demands them of every command.
        """
        from asyncret import api

        if options.get("config") is None:
            return api.open(target, **self.load_connection_options(target, fallback_config), **options)
        return api.open(target, **self.get_connection_options(), **options)


@dataclass
class TargetArguments(ConnectionArguments):
    """For commands that need a configuration only for its target and its layouts."""

    config: Annotated[
        Path | None, _option("FILE", "Names TARGET. Default: ./asyncret.toml, without TARGET.")
    ] = None

    def open_store(self, target: str | None, **options: Any) -> AbstractAsyncContextManager["Store"]:
        return super().open_store(target, config=self.config, **options)


@dataclass
class PolicyFlags:
    """The fields of a policy, as an alternative to a configuration file."""

    max_age: Annotated[str | None, _option("D", "Delete what is older, such as 30d.")] = None
    keep_last: Annotated[int | None, _option("N", "Keep each training run's newest N checkpoints.")] = None
    keep_hourly: Annotated[int | None, _option("N", "Keep the newest in each of N hours.")] = None
    keep_daily: Annotated[int | None, _option("N", "The same for days.")] = None
    keep_weekly: Annotated[int | None, _option("N", "The same for weeks.")] = None
    keep_monthly: Annotated[int | None, _option("N", "The same for months.")] = None
    keep_every: Annotated[int | None, _option("N", "Keep steps that are a multiple of N.")] = None
    keep_best: Annotated[
        str | None,
        _option("auto|M:min|max:N", "Keep the best by each validation metric, or as in eval_loss:min:2."),
    ] = None
    max_checkpoints: Annotated[str | None, _option("N", "Expire all but each training run's newest N.")] = (
        None
    )
    max_bytes: Annotated[str | None, _option("SIZE", "Expire the oldest beyond this, such as 2TB.")] = None
    idle_after: Annotated[str | None, _option("D", "End a training run with no write this long.")] = None
    idle_keep_last: Annotated[int | None, _option("N", "Keep only an ended run's newest N.")] = None
    drop_optimizer_after: Annotated[
        str | None, _option("D", "Delete the optimizer files of kept checkpoints this old.")
    ] = None
    settle: Annotated[str | None, _option("D", "Keep checkpoints newer than this. Default: 1h.")] = None
    purge_after: Annotated[str | None, _option("D", "Destroy versions that have been old this long.")] = None
    abort_uploads_after: Annotated[str | None, _option("D", "Abort uploads that are idle this long.")] = None
    archive_to: Annotated[str | None, _option("URL", "Copy here first what would be deleted.")] = None
    archive_storage_class: Annotated[
        str | None, _option("CLASS", "The copies' class, such as GLACIER_IR.")
    ] = None
    grace: Annotated[str | None, _option("D", "Delete only what a run named this long ago.")] = None
    notify: Annotated[
        list[str] | None, _option("URL", "Send pending deletes and failures here. Can be repeated.")
    ] = None

    def parse_policy_options(self) -> dict[str, Any]:
        """Return the flags that are set, as keyword arguments of `asyncret.open`."""
        options = {field.name: getattr(self, field.name) for field in fields(PolicyFlags)}
        if self.max_checkpoints:
            options["max_checkpoints"] = _parse_if_integer(self.max_checkpoints)
        if self.max_bytes:
            options["max_bytes"] = _parse_if_integer(self.max_bytes)
        if self.keep_best is not None:
            options["keep_best"] = _parse_keep_best(self.keep_best)
        return {name: value for name, value in options.items() if value is not None}


@dataclass
class PolicyArguments(PolicyFlags, ConnectionArguments):
    """For commands that evaluate a policy."""

    layout: LayoutOption = None
    include_checkpoints: Annotated[
        bool, Option("--include-checkpoints", help="With --layout files: expire checkpoints' files too.")
    ] = False
    config: ConfigOption = None
    protect: Annotated[
        list[str] | None, _option("FILE", "Keep what this text or CSV file lists. Can be repeated.")
    ] = None
    protect_mlflow: Annotated[str | None, _option("URL", "Keep the models of this MLflow registry.")] = None
    concurrency: Annotated[int | None, Option(metavar="N", min=1, help="Maximum requests in flight.")] = None

    def open_store(self, target: str | None, **options: Any) -> AbstractAsyncContextManager["Store"]:
        policy_options = self.parse_policy_options()
        config = self.config
        if config is None and not (self.layout and policy_options.keys() - {"notify"}):
            config = find_default_config(target)
        if config is None and target is not None:
            check_protection_not_bypassed(target)
        return super().open_store(
            target,
            config=config,
            layout=self.layout,
            include_checkpoints=self.include_checkpoints,
            protect=self.protect,
            protect_mlflow=self.protect_mlflow,
            concurrency=self.concurrency,
            **policy_options,
            **options,
        )


@dataclass
class DeleteArguments:
    """For commands that delete. The field names are keyword arguments of `asyncret.open`."""

    journal: JournalOption = None
    guard: GuardOption = None
    dry_run: Annotated[bool, Option("--dry-run", help="Record the plan and delete nothing.")] = False
    max_delete: Annotated[str | None, _option("N|P%", "Refuse a plan that deletes more.")] = None
    max_rate: Annotated[float | None, _option("N", "Delete at most N objects a second.")] = None


def _parse_if_integer(text: str) -> int | str:
    """Other text is returned unchanged, for the library to validate."""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= MAX_INTEGER_DIGITS else text


def _parse_keep_best(text: str) -> dict[str, object] | str:
    from asyncret.config.policy_options import parse_keep_best_text
    from asyncret.core.errors import InvalidInput

    if text == "auto":
        return text
    try:
        return parse_keep_best_text(text)
    except ValueError as error:
        raise InvalidInput(f"--keep-best: {error}") from None
