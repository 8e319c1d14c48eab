"""The delete order of manifests, against a brute-force definition."""

from hypothesis import given
from hypothesis import strategies as st

from asyncret.collector.manifest_order import MAX_MANIFEST_DEPTH, order_manifests

NODES = st.sampled_from("abcdefg")


def find_reachable(graph, start):
    reachable = {start}
    for _ in graph:
        reachable |= {successor for node in reachable for successor in graph[node]}
    return reachable


def test_order_manifests_with_cycle_groups_it_between_its_neighbours():
    graph = {"a": ["b", "d"], "b": ["c"], "c": ["b", "d"], "d": [], "e": ["e"]}
    assert order_manifests(graph) == [(0, ["a"]), (0, ["e"]), (1, ["b", "c"]), (2, ["d"])]


def test_order_manifests_with_cycle_beyond_depth_limit_is_one_group():
    size = 2 * MAX_MANIFEST_DEPTH
    graph = {str(index): [str((index + 1) % size)] for index in range(size)}
    assert order_manifests(graph) == [(0, sorted(graph))]


@given(st.dictionaries(NODES, st.sets(NODES, max_size=3)))
def test_order_manifests_on_any_graph_groups_cycles_at_their_longest_distance(edges):
    graph = {node: successors & edges.keys() for node, successors in edges.items()}
    reachable = {node: find_reachable(graph, node) for node in graph}

    groups = order_manifests(graph)

    levels = {node: level for level, group in groups for node in group}
    assert sorted(node for _, group in groups for node in group) == sorted(graph)
    for level, group in groups:
        assert set(group) == {node for node in reachable[group[0]] if group[0] in reachable[node]}
        parents = [node for node in graph if node not in group and graph[node] & set(group)]
        assert level == max((levels[parent] + 1 for parent in parents), default=0)
