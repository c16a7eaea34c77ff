"""Exact k nearest neighbours at any distance, by a k-d tree."""

import numpy as np

from pb_jax.geometry.jit import inlined, kernel, over_slices

_LEAF = 24
_SLOTS = 8  # of a list of neighbours, which `_neighbors` updates in one unrolled pass
_NONE = 2**63 - 1


class KDTree:
    """A k-d tree over `points` [M, 3]. Queries run fastest when consecutive ones lie close together."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = np.array(points, np.float64, order="C")  # reordered, leaf by leaf
        self.order, self._nodes, self._boxes = _build(self.points)  # self.points == points[self.order]

    def query(self, queries: np.ndarray, k: int, radius: float = np.inf, workers: int = 1) -> np.ndarray:
        """Return the indices [N, k] of the `k` nearest points within `radius`, nearest first, and M for none."""
        queries = np.ascontiguousarray(queries, np.float64)
        table = np.empty((len(queries), k), np.int32)
        limit = np.nextafter(float(radius) ** 2, np.inf)

        def search(rows: slice) -> None:
            _query(self.points, self.order, self._nodes, self._boxes, queries[rows], limit, table[rows])

        over_slices(search, len(queries), workers)
        return table

    def neighbors(self, k: int) -> np.ndarray:
        """Return what `query` would for the tree's own points, two to three times as fast. Ties may fall otherwise."""
        table = np.empty((len(self.points), k), np.int32)
        _neighbors(self.points, self.order, self._nodes, self._boxes, (1 << len(table).bit_length()) - 1, table)
        return table

    def nearest_other(self, labels: np.ndarray, differ: np.ndarray, rows: np.ndarray, radius: float) -> np.ndarray:
        """Return for the points `rows` [n] the nearest point within `radius` of another label, or −1.

        `differ` [L, L] says which two of the `labels` [M] count as other. Negative labels take no part.
        """
        places = np.empty(len(self.order), np.int32)
        places[self.order] = np.arange(len(places))
        limit, ordered = np.nextafter(float(radius) ** 2, np.inf), labels[self.order].astype(np.int16)
        found = _nearest_other(self.points, ordered, differ, self._nodes, self._boxes, places[rows], limit)
        return np.where(found >= 0, self.order[found], -1)


@kernel
def _build(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split boxes at the middle of their longest side. A node is (start, stop, first child or 0, depth)."""
    order = np.empty(len(points), np.int32)
    for i in range(len(points)):
        order[i] = i
    # Room for the worst case. Pages that are never touched cost nothing.
    nodes, boxes = np.empty((2 * len(points) + 1, 4), np.int32), np.empty((2 * len(points) + 1, 6))
    nodes[0, 0], nodes[0, 1], nodes[0, 3] = 0, len(points), 0
    node, total = 0, 1
    while node < total:
        start, stop = nodes[node, 0], nodes[node, 1]
        x0 = y0 = z0 = np.inf
        x1 = y1 = z1 = -np.inf
        for i in range(np.uint64(start), np.uint64(stop)):
            x, y, z = points[i, 0], points[i, 1], points[i, 2]
            x0, y0, z0, x1, y1, z1 = min(x0, x), min(y0, y), min(z0, z), max(x1, x), max(y1, y), max(z1, z)
        for side, value in enumerate((x0, y0, z0, x1, y1, z1)):
            boxes[node, side] = value
        nodes[node, 2] = 0
        if stop - start > _LEAF:
            axis = 0 if x1 - x0 >= max(y1 - y0, z1 - z0) else 1 if y1 - y0 >= z1 - z0 else 2
            middle = (boxes[node, axis] + boxes[node, axis + 3]) / 2
            at = np.uint64(start)
            for i in range(np.uint64(start), np.uint64(stop)):  # swaps always, so there is no branch
                below = points[i, axis] < middle
                for c in range(3):
                    points[i, c], points[at, c] = points[at, c], points[i, c]
                order[i], order[at] = order[at], order[i]
                at += np.uint64(below)
            split = np.int64(at)
            if not start < split < stop:  # coincident points
                split = (np.int64(start) + stop) // 2
            nodes[node, 2] = total
            nodes[total, 0], nodes[total, 1], nodes[total + 1, 0], nodes[total + 1, 1] = (start, split, split, stop)
            nodes[total, 3] = nodes[total + 1, 3] = nodes[node, 3] + 1
            total += 2
        node += 1
    return order, nodes[:total], boxes[:total]


@inlined
def _box_distance(boxes: np.ndarray, node: np.uint64, x: float, y: float, z: float) -> float:
    dx = max(boxes[node, 0] - x, x - boxes[node, 3], 0.0)
    dy = max(boxes[node, 1] - y, y - boxes[node, 4], 0.0)
    dz = max(boxes[node, 2] - z, z - boxes[node, 5], 0.0)
    return dx * dx + dy * dy + dz * dz


@kernel
def _query(
    points: np.ndarray,
    order: np.ndarray,
    nodes: np.ndarray,
    boxes: np.ndarray,
    queries: np.ndarray,
    limit: float,
    table: np.ndarray,
) -> None:
    k, one = np.uint64(table.shape[1]), np.uint64(1)
    last = k - one
    depth = nodes[-1, 3] + 2  # nodes are in breadth-first order
    stack, stack_distance = np.empty(depth, np.uint64), np.empty(depth)
    best, best_at = np.empty(k), np.empty(k, np.int64)
    for i in range(len(queries)):
        x, y, z = queries[i, 0], queries[i, 1], queries[i, 2]
        for slot in range(k):
            best[slot], best_at[slot] = limit, -1
        kept = np.uint64(0)
        stack[0], stack_distance[0], top = 0, 0.0, 1
        while top:
            top -= 1
            node, distance = stack[top], stack_distance[top]
            while distance < best[last] and nodes[node, 2]:
                node = np.uint64(nodes[node, 2])
                other = node + one
                distance, farther = _box_distance(boxes, node, x, y, z), _box_distance(boxes, other, x, y, z)
                if farther < distance:
                    node, other, distance, farther = other, node, farther, distance
                stack[top], stack_distance[top] = other, farther
                top += 1
            if distance >= best[last]:
                continue
            for j in range(np.uint64(nodes[node, 0]), np.uint64(nodes[node, 1])):
                squared = (points[j, 0] - x) ** 2 + (points[j, 1] - y) ** 2 + (points[j, 2] - z) ** 2
                if squared < best[last]:
                    at = kept
                    while at and best[at - one] > squared:
                        best[at], best_at[at] = best[at - one], best_at[at - one]
                        at -= one
                    best[at], best_at[at] = squared, j
                    kept = min(kept + one, last)
        for slot in range(k):
            table[i, slot] = order[best_at[slot]] if best_at[slot] >= 0 else len(points)


@inlined
def _bits(x: float, y: float, z: float) -> int:
    """The squared length as an integer. Those of positive floats sort as the floats do."""
    return np.float64(x * x + y * y + z * z).view(np.int64)  # type: ignore[return-value]


@kernel
def _neighbors(
    points: np.ndarray, order: np.ndarray, nodes: np.ndarray, boxes: np.ndarray, low: int, table: np.ndarray
) -> None:
    """Search for all points of a leaf at once, each in a lane of the processor's vectors, and without branches.

    A candidate's key is its `_bits`, with its index in the bits `low`. Minima and maxima sort it into each lane's list.
    """
    k, stack = table.shape[1], np.empty(nodes[-1, 3] + 2, np.uint64)
    x, y, z, key = np.empty(_LEAF), np.empty(_LEAF), np.empty(_LEAF), np.empty(_LEAF, np.int64)
    best = np.empty((-(-k // _SLOTS), _SLOTS * _LEAF), np.int64)  # flat rows, so that all offsets are constants
    worst = best.reshape(-1, _LEAF)[k - 1]
    for leaf in np.flatnonzero(nodes[:, 2] == 0):
        start, count = nodes[leaf, 0], nodes[leaf, 1] - nodes[leaf, 0]
        for lane in range(_LEAF):
            i = start + min(lane, count - 1)
            x[lane], y[lane], z[lane] = points[i, 0], points[i, 1], points[i, 2]
        best[:], stack[0], top = _NONE, 0, int(count > 0)
        while top:
            top -= 1
            node, near = stack[top], False
            x0, y0, z0, x1, y1, z1 = (
                boxes[node, 0],
                boxes[node, 1],
                boxes[node, 2],
                boxes[node, 3],
                boxes[node, 4],
                boxes[node, 5],
            )
            for lane in range(_LEAF):
                a, b, c = x[lane], y[lane], z[lane]
                outside = _bits(a - min(max(a, x0), x1), b - min(max(b, y0), y1), c - min(max(c, z0), z1))
                near |= (outside | low) < worst[lane]
            if not near:
                continue
            if nodes[node, 2]:
                top = _pushed(stack, top, boxes, nodes[node, 2], x[count // 2], y[count // 2], z[count // 2])
                continue
            for j in range(np.uint64(nodes[node, 0]), np.uint64(nodes[node, 1])):
                a, b, c = points[j, 0], points[j, 1], points[j, 2]
                for lane in range(_LEAF):
                    key[lane] = _bits(x[lane] - a, y[lane] - b, z[lane] - c) & ~low | np.int64(j)
                for part in range(len(best)):
                    for lane in range(_LEAF):
                        passed = key[lane]
                        for slot in range(_SLOTS):
                            held = best[part, slot * _LEAF + lane]
                            best[part, slot * _LEAF + lane], passed = min(held, passed), max(held, passed)
                        key[lane] = passed
        for lane in range(count):
            for slot in range(k):
                found = best[slot // _SLOTS, slot % _SLOTS * _LEAF + lane]
                table[order[start + lane], slot] = len(points) if found == _NONE else order[found & low]


@inlined
def _pushed(stack: np.ndarray, top: int, boxes: np.ndarray, child: int, x: float, y: float, z: float) -> int:
    """Put a node's two children on the stack, the nearer one last, and return the new `top`."""
    second = _box_distance(boxes, np.uint64(child), x, y, z) > _box_distance(boxes, np.uint64(child + 1), x, y, z)
    stack[top], stack[top + 1] = child + 1 - second, child + second
    return top + 2


@kernel
def _only_labels(labels: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """The one label of each node's points; −1 if they have none, and −2 if they have several."""
    only = np.full(len(nodes), -1, np.int16)
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, 2]
        for label in only[child : child + 2] if child else labels[nodes[node, 0] : nodes[node, 1]]:
            if label != -1:
                only[node] = label if only[node] == -1 or only[node] == label else -2
    return only


@kernel
def _nearest_other(
    points: np.ndarray,
    labels: np.ndarray,
    differ: np.ndarray,
    nodes: np.ndarray,
    boxes: np.ndarray,
    queries: np.ndarray,
    limit: float,
) -> np.ndarray:
    only, found = _only_labels(labels, nodes), np.full(len(queries), -1, np.int32)
    stack = np.empty(nodes[-1, 3] + 2, np.uint64)
    for number, i in enumerate(queries):
        x, y, z, own, best = points[i, 0], points[i, 1], points[i, 2], labels[i], limit
        stack[0], top = 0, int(own >= 0)
        while top:
            top -= 1
            node = stack[top]
            if only[node] == -1 or (only[node] >= 0 and not differ[own, only[node]]):
                continue
            if _box_distance(boxes, node, x, y, z) >= best:
                continue
            if nodes[node, 2]:
                top = _pushed(stack, top, boxes, nodes[node, 2], x, y, z)
                continue
            for j in range(nodes[node, 0], nodes[node, 1]):
                squared = (points[j, 0] - x) ** 2 + (points[j, 1] - y) ** 2 + (points[j, 2] - z) ** 2
                if squared < best and labels[j] >= 0 and differ[own, labels[j]]:
                    best, found[number] = squared, j
    return found
