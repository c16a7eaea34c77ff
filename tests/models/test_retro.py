import jax
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict
from scipy.spatial.distance import cdist

from pb_jax.data.batch import Level
from pb_jax.gradcheck.suite import small_batch
from pb_jax.models.grouping import Neighbors
from pb_jax.models.retro import RetroTransformer
from pb_jax.training.losses import level_labels
from tests.helpers import error, padded, padded_table, reference, village_experiment

PAD = 6
LAYERS = {
    "eq1/dense0": "bottleneck0/linear",
    "eq1/norm": "bottleneck0/norm",
    "eq1/dense1": "bottleneck1",
    "eq2/dense": "own",
    "eq4/query": "query",
    "eq4/key": "key",
    "eq4/value": "value",
    "eq5/dense0": "position/hidden/linear",
    "eq5/norm": "position/hidden/norm",
    "eq5/dense1": "position/output",
    "eq8/norm0": "context_norm",
    "eq8/dense": "context/linear",
    "eq8/norm1": "context/norm",
    "eq9/norm": "gate_norm",
    "eq9/dense": "gate",
}


def level_of(points):
    return Level(padded(points, PAD)[None], np.arange(len(points) + PAD)[None] < len(points), None)


@pytest.mark.parametrize("top", [False, True], ids=["cross", "top level"])
def test_the_retro_transformer_matches_the_reference(top):
    ref = reference("retro_transformer")
    params = {f"{LAYERS[key.rsplit('/', 1)[0]]}/{key.rsplit('/', 1)[1]}": ref[key] for key in ref if key[:2] == "eq"}
    sources = ref["points" if top else "source_points"]
    table = padded_table(ref["self_neighbors" if top else "neighbors"], len(sources), PAD)[None]

    @jax.jit
    def run(x, above):
        around = Neighbors.of(level_of(ref["points"]), level_of(sources), table)
        variables = {"params": unflatten_dict(params, "/")}
        return RetroTransformer(16, 4).apply(variables, x, above, around, True, mutable="batch_stats")[0]

    output = run(padded(ref["features"], PAD)[None], None if top else padded(ref["source_features"], PAD)[None])
    assert error(output[0, :-PAD], ref["top_level_output" if top else "output"]) < 1e-4


def test_a_cell_takes_the_majority_of_all_points_under_it():
    """Two of three cells say 0, but most points say 1. Ignored points can win a cell, though no tie."""
    labels = np.array([[0, 0, 1, 1, 1, -1, -1, 2, -1, 2, 2]])
    parents = [[0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 0], [0, 0, 0, 1, 1]]
    levels = [Level(None, np.arange(len(own))[None] < 10, None, parent=np.array(own)[None, :, None]) for own in parents]
    _, middle, top = level_labels(labels, [*levels, Level(None, np.ones((1, 2), bool), None)], 3)
    assert middle.tolist() == [[0, 0, 1, -1, 2]] and top.tolist() == [[1, -1]]


@pytest.mark.parametrize("backbone", ["kpconv", "point_transformer"])
def test_each_level_attends_to_the_nearest_kept_points_up_to_the_height(backbone):
    changes = {"retro__rates": (1, 4, 2, 1), "retro__k": (5, 4, 3, 2), "retro__height": 3, "model__levels": 4}
    experiment = village_experiment(model__backbone=backbone, model__retro=True, batch__neighbors=(8,) * 4, **changes)
    batch = small_batch(experiment)
    jax.tree.map(np.testing.assert_array_equal, batch, small_batch(experiment))  # the sample is no random state
    levels = jax.tree.map(lambda array: array[0], batch.levels)
    assert [level.peers is not None for level in levels] == [False, False, True, False]
    for number, (into, k) in enumerate([(1, 5), (2, 4), (2, 3)]):
        level, source = levels[number], levels[into]
        own, offered = level.mask & (level.crop == 1), source.refined & (source.crop == 1)
        assert offered.sum() == (source.mask & (source.crop == 1)).sum() // experiment.settings.retro.rates[into]
        table = (level.peers if into == number else level.sources)[own]
        assert offered[table].all()
        found = np.linalg.norm(source.points[table] - level.points[own][:, None], axis=2)
        np.testing.assert_allclose(found, np.sort(cdist(level.points[own], source.points[offered]))[:, :k], atol=1e-5)
    if backbone == "point_transformer":  # a sampled point keeps its own label
        carried = level_labels(batch.targets.labels, batch.levels[:3], 3)[2][0]
        own = levels[2].mask & (levels[2].crop == 0)
        nearest = cdist(levels[2].points[own], levels[0].points[:600]).argmin(axis=1)
        np.testing.assert_array_equal(carried[own], batch.targets.labels[0, nearest])
