import jax
import numpy as np
import pytest

from pb_jax.data.batch import RawPoints, Targets
from pb_jax.models import Outputs
from pb_jax.training.losses import cell_labels, jaccard_loss, semantic_loss, total_loss
from pb_jax.training.targets import make_targets
from tests.helpers import error, padded, reference


def test_losses_match_the_reference_and_their_closed_form_gradients():
    ref = reference("losses")
    outputs = Outputs(*(padded(ref[name], 12, np.nan) for name in ("semantic_logits", "boundary_logits", "directions")))
    given = (padded(ref[name], 12, 1) for name in ("labels", "boundary_targets", "direction_targets"))
    targets, mask = Targets(*given, np.ones(512, bool)), np.arange(512) < 500
    losses = total_loss(outputs, targets, mask)
    for name in ("total", "semantic", "boundary", "direction"):
        assert error(getattr(losses, name), ref[name]) < 1e-5

    weights = np.where(ref["boundary_targets"], 0.6, 0.4)[:, None]
    expected = (
        (np.array(jax.nn.softmax(ref["semantic_logits"])) - np.eye(13)[ref["labels"]]) / 500,
        3
        * weights
        / weights.sum()
        * (np.array(jax.nn.softmax(ref["boundary_logits"])) - np.eye(2)[ref["boundary_targets"]]),
        0.3 * 2 * (ref["directions"] - ref["direction_targets"]) / 1500,
    )
    for ours, theirs in zip(jax.grad(lambda o: total_loss(o, targets, mask).total)(outputs)[:3], expected, strict=True):
        assert error(ours, padded(theirs, 12)) < 1e-5


def test_class_weights_give_a_weighted_mean():
    logits, labels = np.log([[0.5, 0.5], [0.75, 0.25], [0.1, 0.9]]), np.array([0, 1, -1])
    loss = semantic_loss(logits, labels, np.ones(3, bool), (1, 3))
    assert loss == pytest.approx((np.log(2) + 3 * np.log(4)) / 4)


def test_targets_and_losses_work_under_jit_vmap_and_grad():
    line = np.arange(9.0)[:, None] * np.array([[1.0, 0, 0]])
    labels, mask = np.array([[0] * 4 + [1] * 5, [0] * 8 + [1]]), np.arange(9) < 8

    def loss(points, labels):
        targets = make_targets(points, labels, mask, neighbors=3)
        return total_loss(Outputs(points, points[:, :2], points), targets, mask).total, targets

    gradient, targets = jax.jit(jax.vmap(jax.grad(loss, has_aux=True)))(np.stack([line, line]), labels)
    assert np.argwhere(targets.boundary).tolist() == [[0, 3], [0, 4]]  # the padded point makes none
    assert targets.direction[0, :, 0].tolist() == [-1] * 4 + [1] * 4 + [0]
    assert np.isfinite(gradient).all() and gradient[:, :8].any() and not gradient[:, 8].any()


def test_the_jaccard_loss_of_sure_predictions_is_one_minus_the_miou():
    labels, predicted = np.array([0, 0, 1, 1, -1, 1]), np.array([0, 1, 1, 1, 2, 0])
    logits = 50 * np.eye(3, dtype=np.float32)[predicted]
    np.testing.assert_allclose(jaccard_loss(logits, labels, np.arange(6) < 5), 1 - (1 / 2 + 2 / 3) / 2, rtol=1e-6)


ALLOWED = np.vstack([np.eye(3, dtype=bool), [True, False, True]])


def test_a_partial_label_costs_minus_the_log_of_its_summed_probability():
    chances, labels = np.array([[0.2, 0.5, 0.3], [0.1, 0.6, 0.3], [0.3, 0.3, 0.4]]), np.array([1, 3, -1])
    loss, gradient = jax.value_and_grad(semantic_loss)(
        np.log(chances) + 7, labels, np.ones(3, bool), (5, 3, 5), ALLOWED
    )
    assert loss == pytest.approx(-(3 * np.log(0.5) + np.log(0.4)) / 4, rel=1e-5)
    np.testing.assert_allclose(gradient[1:], [(chances[1] - [0.25, 0, 0.75]) / 4, [0, 0, 0]], atol=1e-6)


@pytest.mark.parametrize(("said", "expected"), [(0, 0), (2, 0), (1, 1 / 4)])
def test_a_partial_label_enters_the_jaccard_loss_only_where_it_is_contradicted(said, expected):
    logits = 50 * np.eye(3, dtype=np.float32)[[0, 1, said]]
    assert jaccard_loss(logits, np.array([0, 1, 3]), np.ones(3, bool), ALLOWED) == pytest.approx(expected, abs=1e-6)


def test_a_cell_takes_the_commonest_whole_label_of_its_real_raw_points():
    labels, cells = np.array([[1, 1, 0, 3, 3, 2, 3, -1, 0]]), np.array([[0, 0, 0, 1, 1, 1, 2, 2, 3]])
    raw = RawPoints(None, np.arange(9)[None] < 8, None, cells[..., None], None)
    assert cell_labels(labels, raw, 4, 3).tolist() == [[1, 2, -1, -1]]
