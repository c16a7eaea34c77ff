import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pb_jax import InputError
from pb_jax.evaluation import metrics
from pb_jax.evaluation.tally import class_report, near_boundaries

TRUTH, PREDICTED = np.repeat([0, 1], [5, 5]), np.repeat([0, 1], [6, 4])
LINE = np.arange(10)[:, None] * np.array([[0.06, 0, 0]])
TABLE = np.array([[i - 1 if i else 10, i + 1] for i in range(10)])


def scores(truth, predicted):
    near = [metrics.near_other_label(labels, labels, TABLE) for labels in (truth, predicted)]
    miou = metrics.class_scores(metrics.confusion_matrix(truth, predicted, 3)).miou
    return miou, *metrics.boundary_scores(metrics.boundary_counts(truth, predicted, *near, 3))


def test_the_worked_example_in_numpy_and_under_jit_and_vmap():
    expected = [(5 / 6 + 4 / 5) / 2, 0.25, 1, 1 / 3]
    np.testing.assert_allclose(scores(TRUTH, PREDICTED), expected)
    mapped = jax.jit(jax.vmap(scores))(np.stack([TRUTH, TRUTH]), np.stack([PREDICTED, TRUTH]))
    np.testing.assert_allclose(np.array(mapped).T, [expected, [1, 1, 1, 1]], rtol=1e-6)
    assert np.argwhere(near_boundaries(LINE, [TRUTH, PREDICTED], 0.1)).tolist() == [[0, 4], [0, 5], [1, 5], [1, 6]]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint64])
def test_unsigned_labels_score_like_signed_ones(dtype):
    truth, predicted = TRUTH.astype(dtype), PREDICTED.astype(dtype)
    for function in (scores, jax.jit(scores)):
        np.testing.assert_allclose(function(truth, predicted), scores(TRUTH, PREDICTED), rtol=1e-6)


def test_nearness_has_no_neighbour_cap_and_skips_ignored_points():
    rng = np.random.default_rng(0)
    points = rng.random((900, 3))
    labels = np.where(points[:, 0] > 0.9, 1, rng.integers(-1, 1, 900))
    other = (labels[:, None] != labels) & (labels >= 0) & (labels[:, None] >= 0)
    expected = (other & (cdist(points, points) <= 0.45)).any(axis=1)
    np.testing.assert_array_equal(near_boundaries(points, [labels], 0.45)[0], expected)


def test_ignored_points_and_absent_classes_count_nowhere():
    confusion = metrics.confusion_matrix(np.array([0, 0, 0, 1, -1]), np.array([0, 0, 2, 1, 1]), 3)
    report = class_report(confusion, ["a", "b", "c"])
    assert report == {"oa": 75, "miou": 83.3333, "macc": 83.3333, "iou": {"a": 66.6667, "b": 100, "c": None}}


def test_an_absent_class_can_count_as_zero():
    confusion = metrics.confusion_matrix(np.array([0, 0, 0, 1]), np.array([0, 0, 2, 1]), 4)
    report = class_report(confusion, "abcd", score_absent=True)
    assert report == {"oa": 75, "miou": 41.6667, "macc": 83.3333, "iou": {"a": 66.6667, "b": 100, "c": 0, "d": 0}}
    assert class_report(0 * confusion, "abcd", score_absent=True)["miou"] is None


def test_head_scores_and_angles():
    assert metrics.precision_recall_f(np.array([[90, 2], [6, 2]])) == pytest.approx((0.5, 0.25, 1 / 3))
    directions, targets = np.array([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0]]), np.array([[1.0, 0, 0]] * 3)
    np.testing.assert_allclose(metrics.angular_error(directions, targets), [0, 90, 180], atol=0.03)
    assert np.isfinite(jax.grad(lambda d: metrics.angular_error(d, targets).sum())(jnp.array(directions))).all()
    assert np.isfinite(jax.grad(lambda c: metrics.class_scores(c).miou)(jnp.diag(jnp.arange(3.0)))).all()


def two_classes(truth, predicted):
    return metrics.confusion_matrix(truth, predicted, 2)


@pytest.mark.parametrize("stray", [2, 3, 255, -1, 0.5])
def test_a_prediction_that_is_no_class_is_refused(stray):
    truth, predicted = np.array([0, 0, 1]), np.array([0, stray, 1])
    with pytest.raises(InputError, match="1 of the predictions"):
        two_classes(truth, predicted)
    with pytest.raises(jax.errors.JaxRuntimeError, match="1 of the predictions"):
        np.asarray(jax.jit(jax.vmap(two_classes))(np.stack([truth, truth]), np.stack([truth, predicted])))


def test_a_truth_that_is_no_class_is_unlabelled_whatever_was_predicted():
    truth, predicted = np.array([0, 1, 2, 255, -1, 2**31 - 1]), np.array([1, 1, 0, 7, -1, 2])
    for function in (two_classes, jax.jit(two_classes)):
        assert function(truth, predicted).tolist() == [[0, 1], [0, 1]]
    assert two_classes(np.array([2**32]), np.array([0])).sum() == 0


def test_a_loss_can_count_its_predictions_against_a_numpy_truth():
    def loss(logits):
        return logits.sum(), two_classes(TRUTH, logits.argmax(-1))

    assert jax.jit(jax.grad(loss, has_aux=True))(np.eye(2)[PREDICTED])[1].tolist() == [[5, 0], [1, 4]]
