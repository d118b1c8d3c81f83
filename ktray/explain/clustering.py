"""Cluster the nodes of a weighted graph, by spectral clustering.

Unless it is given, the number of clusters is the one with the highest *modularity*: the share of
the weight that lies within clusters, minus the share that the nodes' degrees alone would put there.
"""

import numpy as np
from scipy.cluster import hierarchy
from scipy.linalg import eigh

_MAX_CLUSTERS = 24  # when the number is not given
# A dense graph without real clusters stays below this modularity. A sparse one may not.
_MIN_MODULARITY = 0.05
_MAX_REFINING_ROUNDS = 10
_HEIGHT_COLUMN = 2  # of a SciPy linkage matrix


def cluster(weights: np.ndarray, count: int | None = None) -> np.ndarray:
    """Label each node [nodes] with a cluster from 0, in `count` clusters or the best number.

    `weights` [nodes, nodes] must be symmetric, and give every node at least one edge.
    """
    node_count = len(weights)
    one_cluster = np.zeros(node_count, np.int64)
    max_count = count or min(_MAX_CLUSTERS, node_count // 2)
    if max_count < 2:
        return one_cluster
    counts_to_try = [count] if count else list(range(2, max_count + 1))

    degrees = weights.sum(axis=1)
    eigenvectors = _leading_eigenvectors(weights, degrees, max_count)
    modularity_matrix = (weights - np.outer(degrees, degrees) / degrees.sum()) / degrees.sum()

    def modularity(labels: np.ndarray) -> float:
        in_same_cluster = labels[:, None] == labels
        return float(modularity_matrix.sum(where=in_same_cluster))

    clusterings = [_ward_clusters(eigenvectors[:, :k]) for k in counts_to_try]
    labels = _refine(max(clusterings, key=modularity), modularity_matrix)
    if not count and modularity(labels) < _MIN_MODULARITY:
        return one_cluster
    return labels


def _leading_eigenvectors(weights: np.ndarray, degrees: np.ndarray, count: int) -> np.ndarray:
    """Return the top eigenvectors [nodes, count] of the normalised weights, the largest first."""
    # Adding the mean degree regularises the normalisation. Without it, any two nodes that are
    # linked only to each other would get a top eigenvector, and so a cluster, of their own.
    scale = 1 / np.sqrt(degrees + degrees.mean())
    top_indices = (len(weights) - count, len(weights) - 1)
    _, ascending = eigh(weights * np.outer(scale, scale), subset_by_index=top_indices)
    return ascending[:, ::-1]


def _ward_clusters(eigenvectors: np.ndarray) -> np.ndarray:
    """Split the rows of `eigenvectors` [nodes, k] into k clusters by direction (Ward's method)."""
    cluster_count = eigenvectors.shape[1]
    directions = eigenvectors / np.linalg.norm(eigenvectors, axis=1, keepdims=True).clip(1e-12)
    linkage = hierarchy.ward(directions)
    # `fcluster` cuts the tree at one height, so merges of equal height could leave it with fewer
    # than k clusters. Replacing each height by its merge's rank removes the ties.
    linkage[:, _HEIGHT_COLUMN] = np.arange(len(linkage))
    return hierarchy.fcluster(linkage, cluster_count, "maxclust").astype(np.int64) - 1


def _refine(labels: np.ndarray, modularity_matrix: np.ndarray) -> np.ndarray:
    """Move each node in turn to the cluster where it adds most modularity, emptying no cluster."""
    labels = labels.copy()
    without_diagonal = modularity_matrix - np.diag(np.diag(modularity_matrix))
    for _ in range(_MAX_REFINING_ROUNDS):
        labels_before = labels.copy()
        for node, gain_by_neighbour in enumerate(without_diagonal):
            cluster_size = np.count_nonzero(labels == labels[node])
            if cluster_size > 1:
                gain_by_cluster = np.bincount(labels, weights=gain_by_neighbour)
                labels[node] = gain_by_cluster.argmax()
        if np.array_equal(labels, labels_before):
            break
    return labels
