"""Writing and deleting objects in any store."""

from asyncret.conformance.contract import get_keys, put_keys, remove_entries

__all__ = ["get_keys", "put_keys", "remove_entries"]
