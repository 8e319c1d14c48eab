"""The line of each key of a TOML document, which `tomllib` does not record."""

import tomllib
from collections import Counter
from typing import Any

import tree_sitter_toml
from tree_sitter import Language, Node, Parser

FieldPath = tuple[str | int, ...]  # keys and array indexes, from the top of the document


class TomlPositions:
    """An index of the text of a document that `tomllib` accepts."""

    def __init__(self, text: str) -> None:
        self._lines: dict[FieldPath, int] = {}
        self._array_lengths: Counter[FieldPath] = Counter()  # of the arrays of tables, so far
        tree = Parser(Language(tree_sitter_toml.language())).parse(text.encode())
        self._index_children(tree.root_node, ())

    def find_line(self, path: FieldPath) -> int | None:
        """Return the line of `path`, from 1, or for an absent key the line of its nearest enclosing table."""
        prefixes = (path[:length] for length in range(len(path), 0, -1))
        return next((self._lines[prefix] for prefix in prefixes if prefix in self._lines), None)

    def _index_children(self, parent: Node, path: FieldPath) -> None:
        children = [child for child in parent.named_children if child.type != "comment"]
        for index, node in enumerate(children):
            if parent.type == "array":
                self._index_node(node, (*path, index))
            elif node.type == "pair":
                key, *_, value = (child for child in node.named_children if child.type != "comment")
                self._index_node(value, (*path, *_parse_key(key)))
            elif node.type in ("table", "table_array_element"):
                self._index_node(node, self._resolve_header(node))

    def _index_node(self, node: Node, path: FieldPath) -> None:
        for length in range(1, len(path) + 1):  # a dotted key also defines its parents
            self._lines.setdefault(path[:length], node.start_point.row + 1)
        self._index_children(node, path)

    def _resolve_header(self, table: Node) -> FieldPath:
        """In a header, the name of an array of tables stands for its last element."""
        keys = _parse_key(table.named_children[0])
        path: FieldPath = ()
        for depth, key in enumerate(keys, 1):
            path += (key,)
            if depth == len(keys) and table.type == "table_array_element":
                self._array_lengths[path] += 1
            if path in self._array_lengths:
                path += (self._array_lengths[path] - 1,)
        return path


def _parse_key(node: Node) -> list[str]:
    """Return the parts of a bare, quoted or dotted key."""
    value: Any = tomllib.loads(f"{(node.text or b'').decode()} = 0")
    keys = []
    while isinstance(value, dict):
        [(key, value)] = value.items()
        keys.append(key)
    return keys
