"""Run the command line as another user: `python as_user.py UID GROUP_ID ARGUMENT...`. Needs root.

The interpreter may lie in a directory that only root can read, so modules are imported before the switch.
"""

import importlib
import os
import pkgutil
import sys

import anyio

import asyncret
from asyncret.cli import main

LAZILY_IMPORTED_MODULES = (
    "cel",
    "encodings.utf_8_sig",
    "importlib.metadata",
    "importlib.readers",
    "zoneinfo",
)
UNUSED_MODULES = (
    "asyncret.__main__",
    "asyncret.pytest_plugin",
    "asyncret.testing",
    "asyncret.operations.distributed.dask_executor",
)

if __name__ == "__main__":
    for name in LAZILY_IMPORTED_MODULES:
        importlib.import_module(name)
    for module in pkgutil.walk_packages(asyncret.__path__, "asyncret."):
        if module.name not in UNUSED_MODULES:
            importlib.import_module(module.name)
    anyio.run(anyio.to_thread.run_sync, int)
    user_id, group_id = map(int, sys.argv[1:3])
    del sys.argv[1:3]
    os.setgroups([group_id])
    os.setgid(user_id)
    os.setuid(user_id)
    os.umask(0o022)
    main()
