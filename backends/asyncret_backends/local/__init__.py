"""The local file system as an object store."""

from asyncret_backends.local.store import LocalStore

__all__ = ["LocalStore"]
