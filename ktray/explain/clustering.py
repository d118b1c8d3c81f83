"""Communities in a weighted graph: spectral clustering, with their number chosen by modularity."""

import numpy as np
from scipy.cluster import hierarchy
from scipy.linalg import eigh

MOST_CLUSTERS = 24  # when the number is not given
_LEAST_MODULARITY = 0.05  # A dense graph without parts stays below this; a sparse one does not.
_ROUNDS = 10


def cluster(weights: np.ndarray, count: int | None = None) -> np.ndarray:
    """[nodes]: labels from 0, for symmetric weights [nodes, nodes] that leave no node isolated."""
    nodes, degree = len(weights), weights.sum(1)
    counts = [count] if count else list(range(2, min(MOST_CLUSTERS, nodes // 2) + 1))
    together = np.zeros(nodes, np.int64)
    if max(counts, default=1) == 1:
        return together
    # Without the added degree, each stray pair of a sparse graph would take an eigenvector.
    scale = 1 / np.sqrt(degree + degree.mean())
    leading = (nodes - max(counts), nodes - 1)
    vectors = eigh(weights * np.outer(scale, scale), subset_by_index=leading)[1][:, ::-1]
    # Modularity: the weight within clusters, less what the degrees alone would put there.
    surplus = (weights - np.outer(degree, degree) / degree.sum()) / degree.sum()

    def modularity(labels: np.ndarray) -> float:
        return float(surplus.sum(where=labels[:, None] == labels))

    best = _improve(max((_split(vectors[:, :k]) for k in counts), key=modularity), surplus)
    return best if count or modularity(best) >= _LEAST_MODULARITY else together


def _split(vectors: np.ndarray) -> np.ndarray:
    """As many clusters as there are columns, by Ward's method on the rows' directions."""
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    merges = hierarchy.ward(directions)
    merges[:, 2] = np.arange(len(merges))  # Without ties in height, any number can be cut.
    return hierarchy.fcluster(merges, vectors.shape[1], "maxclust").astype(np.int64) - 1


def _improve(labels: np.ndarray, surplus: np.ndarray) -> np.ndarray:
    """Move nodes, one at a time, to where they add most modularity. No cluster is emptied."""
    labels, others = labels.copy(), surplus - np.diag(np.diag(surplus))
    for _ in range(_ROUNDS):
        before = labels.copy()
        for node, ties in enumerate(others):
            if np.count_nonzero(labels == labels[node]) > 1:
                labels[node] = np.bincount(labels, ties).argmax()
        if np.array_equal(labels, before):
            break
    return labels
