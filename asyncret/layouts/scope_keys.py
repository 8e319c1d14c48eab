"""The keys of a scope: `<corpus>/asyncret-scopes/<kind>-<name>/{records,objects,firsts}/`.

Records and objects are spread over sub-prefixes, since MinIO reads a whole directory to find one key in it.
"""

import hashlib
import re
from typing import Literal
from urllib.parse import quote, unquote

from asyncret.core.errors import InvalidInput

ScopeKind = Literal["history", "data"]
SCOPES_SEGMENT = "asyncret-scopes"
ITEM_SCOPE_PREFIX = "data-"  # of the scope of every named item, relative to the scopes root
RECORDS_PREFIX = "records/"
OBJECTS_PREFIX = "objects/"
FIRST_VERSIONS_PREFIX = "firsts/"
RECORD_PATH_PATTERN = re.compile(rf"{RECORDS_PREFIX}([0-9]{{10}})/\1[0-9]{{2}}\.json")
OBJECT_PATH_PATTERN = re.compile(rf"{OBJECTS_PREFIX}([0-9a-f]{{2}})/\1[0-9a-f]{{62}}")
FIRST_VERSION_PATH_PATTERN = re.compile(rf"{FIRST_VERSIONS_PREFIX}[0-9a-f]{{64}}(\.unavailable)?\.json")
MAX_QUOTED_NAME_LENGTH = 200
RECORDS_PER_BLOCK = 100
# It precedes the owner's digest in a scope's name. No item's name can contain it, and version 0.1.0 keeps a
# scope whose records refer to such a name. In a key it is written as "@", which `quote_name` escapes.
OWNER_SEPARATOR = "\t"


def is_scope_key(key: str) -> bool:
    return f"/{SCOPES_SEGMENT}/" in f"/{key}"


def get_scope_prefix(scope_key: str) -> str:
    """Return the prefix of the scope that contains `scope_key`."""
    name_start = f"/{scope_key}".index(f"/{SCOPES_SEGMENT}/") + len(SCOPES_SEGMENT) + 1
    return scope_key[: scope_key.find("/", name_start) + 1 or name_start]


def get_scope_corpus(scope_key: str) -> str:
    return f"/{scope_key}".partition(f"/{SCOPES_SEGMENT}/")[0].rpartition("/")[2]


def is_managed_scope_key(scope_key: str) -> bool:
    """Return whether `scope_key` has the form of a record, an object or a first version."""
    path_start = len(get_scope_prefix(scope_key))
    patterns = (RECORD_PATH_PATTERN, OBJECT_PATH_PATTERN, FIRST_VERSION_PATH_PATTERN)
    return any(pattern.fullmatch(scope_key, path_start) for pattern in patterns)


def build_scopes_root(corpus: str) -> str:
    return f"{corpus}/{SCOPES_SEGMENT}/"


def build_scope_prefix(scopes_root: str, kind: ScopeKind, name: str) -> str:
    parts = name.split(OWNER_SEPARATOR, 1) if kind == "data" else [name]
    return f"{scopes_root}{kind}-{'@'.join(map(quote_name, parts))}/"


def build_owner_scope_name(name: str, owner: str) -> str:
    """Return the name of the scope that `owner` uses for `name` if another owner has the scope `name`."""
    return name + OWNER_SEPARATOR + hash_owner(owner)


def hash_owner(owner: str) -> str:
    return hashlib.sha256(owner.encode()).hexdigest()[:32]


def parse_scope_prefix(scope_prefix: str) -> tuple[str, str]:
    """Return the kind and the name of a scope."""
    kind, _, quoted_name = scope_prefix[:-1].rpartition("/")[2].partition("-")
    return kind, unquote(quoted_name.replace("@", OWNER_SEPARATOR) if kind == "data" else quoted_name)


def quote_name(name: str) -> str:
    """Return `name` as one key segment. Raise `InvalidInput` if it is not a valid name."""
    if not (isinstance(name, str) and name.isprintable() and name and name == name.strip()):
        raise InvalidInput(f"{name!r} is not a name: use printable text, with no space at either end")
    quoted_name = quote(name, safe="")
    if len(quoted_name) > MAX_QUOTED_NAME_LENGTH:
        raise InvalidInput(
            f"the name {name[:40]!r}... is too long: {MAX_QUOTED_NAME_LENGTH} bytes once URL-quoted"
        )
    return quoted_name


def build_record_block_path(scope_prefix: str, record_number: int) -> str:
    """Return the path that a record shares with the others of its block, without a trailing slash."""
    return f"{scope_prefix}{RECORDS_PREFIX}{record_number // RECORDS_PER_BLOCK:010d}"


def build_record_key(scope_prefix: str, record_number: int) -> str:
    return f"{build_record_block_path(scope_prefix, record_number)}/{record_number:012d}.json"


def parse_record_number(record_key: str) -> int:
    return int(record_key[-len("000000000000.json") : -len(".json")])


def build_object_key(scope_prefix: str, sha256: str) -> str:
    return f"{scope_prefix}{OBJECTS_PREFIX}{sha256[:2]}/{sha256}"


def build_first_version_key(scope_prefix: str, path: str, *, unavailable: bool = False) -> str:
    path_hash = hashlib.sha256(path.encode()).hexdigest()
    suffix = ".unavailable.json" if unavailable else ".json"
    return f"{scope_prefix}{FIRST_VERSIONS_PREFIX}{path_hash}{suffix}"
