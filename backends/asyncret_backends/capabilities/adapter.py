"""The base class of the prefix adapters."""

from typing import Generic, Self, TypeVar

from asyncret_backends.key_mapper import KeyMapper

Capability = TypeVar("Capability")


class PrefixAdapter(Generic[Capability]):
    """Applies a capability of a store to keys that are relative to a prefix."""

    def __init__(self, inner: Capability, mapper: KeyMapper) -> None:
        self._inner = inner
        self._mapper = mapper
        self._prefix = mapper.prefix

    @classmethod
    def wrap(cls, inner: Capability | None, mapper: KeyMapper) -> Self | None:
        """Return an adapter for `inner`, or None if the store lacks the capability."""
        return None if inner is None else cls(inner, mapper)
