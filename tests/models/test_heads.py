"""The vector head, and the head that carries the features of cells to raw points."""

import jax
import numpy as np
import pytest

from pb_jax.data.batch import RawPoints
from pb_jax.geometry.knn import KDTree
from pb_jax.models.grouping import Neighbors
from pb_jax.models.raw_head import Cells, RawHead
from pb_jax.models.vector_head import PAIR_WIDTH, VectorHead

pytestmark = pytest.mark.usefixtures("quick_compile")

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal((1, *shape), np.float32)


@pytest.mark.parametrize("dimensions", [0, 1, 2])
def test_a_direction_lies_in_the_span_of_the_neighbours(dimensions):
    """They lie in one place, on a line or in a plane, which need not hold the point itself."""
    axes = np.linalg.qr(normal(30, 3, 3))[0]
    offsets = normal(30, 1, 3) + normal(30, 6, dimensions) @ axes[:, :, :dimensions]
    table = rng.integers(20, size=(1, 30, 6))
    inputs = normal(30, PAIR_WIDTH), normal(20, PAIR_WIDTH), Neighbors(table, offsets, table >= 0, table[..., 0] >= 0)
    (direction, _), _ = jax.jit(VectorHead(0.5).init_with_output)(jax.random.key(0), *inputs)
    along = np.abs(np.einsum("pnac,pnc->pna", axes, direction))
    assert along[..., dimensions:].max() < 1e-5 and (along[..., :dimensions].mean(axis=1) > 0.02).all()


@pytest.mark.parametrize("guided", [True, False])
def test_the_raw_head_weighs_cells_as_the_paper_does(guided):
    points, places = normal(40, 3), normal(25, 3)
    up, real = KDTree(places[0]).query(points[0], 4)[None], np.arange(40)[None] < 36
    cells, raw = Cells(places, normal(25, 32), normal(25, PAIR_WIDTH)), RawPoints(points, real, None, up, normal(40, 2))
    head = RawHead(3, grid=0.5, r=0.7, guided=guided)
    outputs, variables = jax.device_get(jax.jit(head.init_with_output)(jax.random.key(0), cells, raw))

    offsets = places[0, up[0]] - points[0, :, None]
    distances, logits, direction = np.linalg.norm(offsets, axis=2), outputs.boundary[0], outputs.direction[0]
    lengths = np.maximum(np.linalg.norm(direction, axis=1, keepdims=True), 1e-9)
    cosines = np.einsum("nkc,nc->nk", offsets, direction / lengths) / distances
    on_boundary = 1 / (1 + np.exp(logits[:, :1] - logits[:, 1:]))
    weights = np.maximum(np.exp(-distances / 0.7) + guided * np.exp(on_boundary - 1) * cosines, 0)
    some = real[0] & weights.any(axis=1)
    carried = np.einsum("nk,nkc->nc", weights[some] / weights[some].sum(1, keepdims=True), cells.values[0, up[0, some]])
    own = np.c_[raw.features[0], offsets[:, 0] * [8, 8, 16]][some] @ variables["params"]["own"]["kernel"]
    np.testing.assert_allclose(outputs.features[0, some], np.maximum(carried + own, 0), atol=1e-4)
    assert some.sum() > 30 and not any(part[~real].any() for part in jax.tree.leaves(outputs))
