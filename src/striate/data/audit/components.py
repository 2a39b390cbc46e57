"""Connected components of a graph whose nodes are sample indices."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

type Edge = tuple[int, int]


def link_equal_keys(keys: Iterable[Hashable | None]) -> Iterator[Edge]:
    """Yield an edge from each repeated key's index to its first index. None equals nothing."""
    first_indices: dict[Hashable, int] = {}
    for index, key in enumerate(keys):
        if key is not None and first_indices.setdefault(key, index) != index:
            yield index, first_indices[key]


def find_connected_components(node_count: int, edges: Iterable[Edge]) -> np.ndarray:
    """Return, for each node, the lowest index in its connected component."""
    parents = list(range(node_count))

    def find_root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for first_node, second_node in edges:
        lower_root, higher_root = sorted((find_root(first_node), find_root(second_node)))
        parents[higher_root] = lower_root
    return np.array([find_root(node) for node in range(node_count)], int)


def add_edges(component_ids: np.ndarray, edges: Sequence[Edge]) -> np.ndarray:
    """Return the result of `find_connected_components` after adding `edges` to the graph that gave `component_ids`."""
    if not edges:
        return component_ids
    return find_connected_components(len(component_ids), [*enumerate(component_ids.tolist()), *edges])
