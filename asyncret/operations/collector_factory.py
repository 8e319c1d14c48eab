"""Building the collector's `Planner` and `RunExecutor` for an open target."""

from dataclasses import replace

from asyncret.collector.kill_switch import destructive_enabled
from asyncret.collector.planner import Planner
from asyncret.collector.run_executor import RunExecutor
from asyncret.config.archives import check_archives
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.create_only import require_create_only
from asyncret.coordination.target import Target
from asyncret.core.errors import InvalidInput
from asyncret.operations.context import TargetContext
from asyncret.operations.discovery.detection import add_native_root_rules
from asyncret.operations.run_index import ControlRunIndex
from asyncret.sources.bucket.source import BucketSource
from asyncret.sources.bucket.target_check import refuse_nested_target
from asyncret.sources.inventory.document import DocumentInventory
from asyncret.sources.inventory.source import InventorySource


async def create_planner(context: TargetContext) -> Planner:
    """Create a planner over the context's bucket, directory or inventory document. Writes nothing."""
    location = context.base_location
    settings = context.settings
    listener = context.options.listener
    if context.document_path:
        if settings.rules.rules or settings.policies:
            raise InvalidInput(
                f"{context.document_path} has its own policies and classes, so give it no others"
            )
        inventory = DocumentInventory(context.document_path)
        source = InventorySource(inventory, inventory, location.bucket.now)
        return Planner(source, await inventory.policies(), listener)
    policies = settings.require_policies()
    check_archives(policies, location.store)
    settings = replace(settings, rules=await add_native_root_rules(location, settings.rules))
    options = context.options
    bucket = BucketSource(
        location, settings, options.reserved_keys, protection_sources=options.protection_sources
    )
    return Planner(bucket, policies, listener)


async def create_run_executor(context: TargetContext) -> tuple[RunExecutor, ControlRunIndex]:
    """Create an executor, and the index in which it records runs.

    All input is validated before the control directory is created, so that invalid input changes nothing.
    """
    options = context.options
    destructive = destructive_enabled(options.destructive)
    planner = await create_planner(context)
    if not context.document_path:
        await refuse_nested_target(context.base_location, context.settings.rules)
    control = await prepare_control_directory(context, context.base_location)
    index = ControlRunIndex(control, options.journal_url, planner.policies, context.settings.options)
    executor = RunExecutor(
        planner, context.get_journal(control), destructive=destructive, index=index, limits=options.limits
    )
    return executor, index


async def prepare_control_directory(context: TargetContext, target: Target) -> ControlDirectory:
    """Get or create the control directory of `target`, and check that it can store the default journal."""
    control = await target.get_or_create_control_directory()
    if context.options.journal is None:
        await require_create_only(control)
    return control
