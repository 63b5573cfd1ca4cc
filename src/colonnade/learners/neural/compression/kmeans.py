"""k-means in one dimension, which chooses the values of a palette.

Once the values are sorted, a round costs one binary search for each centre, and not a pass over the values.
That is why no library is used: on a million weights, scikit-learn's `KMeans` reaches about the same error but
takes about 10 to 200 times as long, and scipy's `kmeans2` is both slower and worse.
"""

import numpy as np
from numpy.typing import NDArray

MAX_ROUNDS = 500


def centres(values: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """Cluster the values, and return at most `count` ascending centres.

    If there are no more distinct values than that, they are returned exactly.
    """
    distinct, uses = np.unique(values, return_counts=True)
    if len(distinct) <= count:
        return distinct
    points = distinct.astype(np.float64)
    sizes, sums = (np.concatenate([[0], each.cumsum()]) for each in (uses, uses * points))

    # The squared error is least where the centres' density follows the cube root of the values'. Starting
    # there gives rare large weights a centre of their own, and needs no seed.
    reach = np.concatenate([[0], np.cbrt(np.diff(points) ** 2 * (uses[1:] + uses[:-1])).cumsum()])
    middles = np.interp((np.arange(count) + 0.5) / count * reach[-1], reach, points)
    cuts = _cuts(points, middles)
    for _ in range(MAX_ROUNDS):
        middles = np.diff(sums[cuts]) / np.diff(sizes[cuts])
        before, cuts = cuts, _cuts(points, middles)
        while len(cuts) <= count:  # A centre was left without values, so the widest cluster is halved.
            widest = np.argmax(points[cuts[1:] - 1] - points[cuts[:-1]])
            halfway = (points[cuts[widest]] + points[cuts[widest + 1] - 1]) / 2
            cuts = np.insert(cuts, widest + 1, np.searchsorted(points, halfway, side="right"))
        if np.array_equal(before, cuts):
            break
    return np.unique((np.diff(sums[cuts]) / np.diff(sizes[cuts])).astype(np.float32))


def _cuts(points: NDArray[np.float64], middles: NDArray[np.float64]) -> NDArray[np.intp]:
    """Where each cluster that has values starts, and where the last one ends."""
    inner = np.searchsorted(points, (middles[1:] + middles[:-1]) / 2)
    return np.unique(np.concatenate([[0], inner, [len(points)]]))
