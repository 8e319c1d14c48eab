"""The scan scope of a trim."""

from collections.abc import Collection
from dataclasses import dataclass, field

from asyncret.coordination.control_directory import ControlDirectory
from asyncret.sources.scopes.incremental_listing import IncrementalLister
from asyncret.sources.scopes.job_registry import HostRegistry
from asyncret.sources.scopes.reader import ScopeReader, ScopeSnapshot
from asyncret.sources.scopes.selection import TrimRequest


@dataclass
class ProbeCache:
    """Whether the server enforces conditions on deletes, which consecutive trims need not probe again."""

    enforces_condition: bool = False
    expires_at: float = 0.0


@dataclass(frozen=True, kw_only=True)
class TrimScope:
    """Limits a run to the file histories or named items under `prefixes`."""

    prefixes: Collection[str]
    reader: ScopeReader  # shared between trims, for its cache
    request: TrimRequest
    host_registry: HostRegistry | None = None
    lister: IncrementalLister | None = None  # only if `prefixes` is one file history
    control: ControlDirectory | None = None  # the target's, if the caller has just looked it up
    probe_cache: ProbeCache = field(default_factory=ProbeCache)
    # An output: the scan adds each history or item that has an eligible object, by prefix.
    expiring_scopes: dict[str, ScopeSnapshot] = field(default_factory=dict)
