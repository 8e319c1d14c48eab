"""The `Layout` protocol, and its implementations other than `Framework`."""

from collections.abc import Sequence
from typing import Final, Protocol

from asyncret.layouts.framework import Framework
from asyncret.layouts.native import parse_corpus_and_class


class Layout(Protocol):
    """How the keys of one rule are interpreted."""

    @property
    def name(self) -> str:
        """The value of `layout` in a configuration."""

    @property
    def frameworks(self) -> Sequence[Framework]:
        """The frameworks that assemble the keys into checkpoints. Empty if each object is evaluated alone."""

    @property
    def can_have_native_root(self) -> bool:
        """Whether the keys can include native manifests and scopes."""

    def classify_object(self, key: str, native_root: str, corpus: str, data_class: str) -> tuple[str, str]:
        """Return the corpus and data class of an object that is in no framework checkpoint.

        `native_root`, `corpus` and `data_class` are the rule's. An object with an empty class never expires.
        """


class FilesLayout:
    """Every object has its rule's corpus and data class."""

    name = "files"
    frameworks = ()
    can_have_native_root = False

    def classify_object(self, key: str, native_root: str, corpus: str, data_class: str) -> tuple[str, str]:
        return corpus, data_class


class NativeLayout:
    """Every key contains its own corpus and data class, and manifests define the checkpoints."""

    name = "native"
    frameworks = ()
    can_have_native_root = True

    def classify_object(self, key: str, native_root: str, corpus: str, data_class: str) -> tuple[str, str]:
        return parse_corpus_and_class(key[len(native_root) :])


FILES: Final[Layout] = FilesLayout()
NATIVE: Final[Layout] = NativeLayout()
