"""The delete order of manifests: each before the manifests that it references."""

from collections.abc import Collection, Iterator, Mapping

from asyncret.core.errors import RefusalReason, RetentionRefused

MAX_MANIFEST_DEPTH = 10_000  # the length of a chain of expired manifests

Graph = Mapping[str, Collection[str]]  # by node, the nodes that it has an edge to


def order_manifests(references: Graph) -> list[tuple[int, list[str]]]:
    """Return groups of manifest ids with their levels, sorted. A cycle has no order, so it is one group.

    A group's level is the length of the longest chain of groups that leads to it.

    Raises:
        RetentionRefused: If a chain is longer than `MAX_MANIFEST_DEPTH`.
    """
    min_levels = dict.fromkeys(references, 0)
    groups = []
    for component in reversed(_find_strongly_connected_components(references)):
        level = max(min_levels[manifest_id] for manifest_id in component)
        groups.append((level, sorted(component)))
        for manifest_id in component:
            for referenced_id in references[manifest_id]:
                min_levels[referenced_id] = max(min_levels[referenced_id], level + 1)
    groups.sort()
    for level, manifest_ids in groups:
        if level >= MAX_MANIFEST_DEPTH:
            raise RetentionRefused(
                RefusalReason.TOO_DEEP,
                f"{manifest_ids[0]} ends a chain of over {MAX_MANIFEST_DEPTH:,} expired manifests that each "
                "reference the next; nothing was deleted. Increase the max age, then reduce it in steps",
            )
    return groups


def _find_strongly_connected_components(graph: Graph) -> list[list[str]]:
    """Tarjan's algorithm. A component comes after all that it has an edge to.

    It is iterative because a chain of manifests can exceed Python's recursion limit.
    """
    components: list[list[str]] = []
    indexes: dict[str, int] = {}  # in order of discovery
    low_links: dict[str, int] = {}  # only of nodes that are in no component yet, in order of discovery
    path: list[tuple[str, Iterator[str]]] = []

    def discover(node: str) -> None:
        indexes[node] = low_links[node] = len(indexes)
        path.append((node, iter(graph[node])))

    for root in graph:
        if root not in indexes:
            discover(root)
        while path:
            node, successors = path[-1]
            successor = next(successors, None)
            if successor is None:
                path.pop()
                if low_links[node] == indexes[node]:
                    components.append(_pop_through(low_links, node))
                else:
                    parent = path[-1][0]
                    low_links[parent] = min(low_links[parent], low_links[node])
            elif successor not in indexes:
                discover(successor)
            elif successor in low_links:
                low_links[node] = min(low_links[node], indexes[successor])
    return components


def _pop_through(stack: dict[str, int], last_node: str) -> list[str]:
    """Remove and return the newest keys of `stack`, down to and including `last_node`."""
    nodes = []
    while last_node in stack:
        nodes.append(stack.popitem()[0])
    return nodes
