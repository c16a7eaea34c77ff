import numpy as np
import pytest

from pb_jax.inference import network
from pb_jax.inference.covering import Covering, Piece
from pb_jax.inference.votes import VoteSums
from pb_jax.io import PointCloud
from tests.helpers import calibrated_village, scene_of, village

COLUMNS = {"model__backbone": "pointnet2", "crop__shape": "column", "crop__resample": True, "data__subsample": False}
CASES = {
    "cylinders": {},
    "spheres": {"crop__shape": "sphere"},
    "columns": COLUMNS | {"crop__max_points": 256},
    "voxels": {"model__backbone": "minkunet"},
    "voxels and small crops": {"model__backbone": "minkunet", "data__subsample": False, "crop__max_points": 90},
    "passes": {"model__backbone": "ptv2", "data__subsample": False, "crop__voxels": True, "predict__passes": True},
    "small crops": {"crop__max_points": 60},
    "a full coarse level": {"batch__capacities": (512, 20)},
    "columns and a full coarse level": COLUMNS | {"crop__max_points": 256, "batch__capacities": (512, 20)},
}


@pytest.mark.parametrize("vote", [0, 1])
@pytest.mark.parametrize("changes", CASES.values(), ids=CASES)
def test_every_cell_is_visited_by_a_crop_that_fits(tmp_path, changes, vote):
    cloud = village(points=3000)
    cloud.xyz[:2] = [[900, -500, 3], [5, 5, 2000]]  # isolated
    cloud.xyz[2:200] = np.linspace([9, 9, 0], [9, 9, 100], 198)  # a mast
    cloud.xyz[200:300] = cloud.xyz[300]  # duplicates
    scene, experiment = calibrated_village(tmp_path, cloud, **changes)
    covering, weight = Covering.plan(scene, experiment.pipeline, vote), np.zeros(len(scene))
    for core in covering.cores():
        for piece in covering.pieces(core):
            assert (piece.inputs.sizes <= experiment.settings.batch.capacities).all()
            points = piece.inputs.levels[0].points
            assert len(points) <= experiment.settings.crop.max_points
            if (
                experiment.settings.model.backbone == "minkunet"
            ):  # one input in each voxel, which answers for the cells there
                assert len(np.unique(np.floor(points.astype(float) / 0.5), axis=0)) == len(points)
                shifts = scene.cells["point"][piece.rows] @ piece.matrix.T - points[piece.input_rows]
                assert np.ptp(shifts, axis=0).max() < 1.001
            weight[piece.rows] += piece.weights
    assert (weight > 0).all()


def test_a_single_point_is_covered(tmp_path):
    _, experiment = calibrated_village(tmp_path)
    scene = scene_of(PointCloud(np.ones((1, 3)), {"label": [2], "intensity": [5]}), experiment, tmp_path / "one")
    covering = Covering.plan(scene, experiment.pipeline)
    ((piece,),) = map(covering.pieces, covering.cores())
    assert piece.rows.tolist() == [0] and np.isfinite(piece.inputs.features).all()


def test_votes_land_on_their_cells_with_directions_mapped_back(tmp_path, monkeypatch):
    """A stand-in network answers each point's class from its height, and one direction as its crop sees it."""
    scene, experiment = calibrated_village(tmp_path, data__features="z", batch__capacities=(900, 600))

    def oracle(variables, batch, model, levels):
        high = batch.features > 2
        chances = np.concatenate([~high, high, 0 * high], axis=-1).astype(np.float32)
        return {
            "probabilities": chances,
            "boundary": np.float32(high / 2),
            "direction": np.array(batch.levels[0].points),
        }

    seen = []
    answers = network._answers
    monkeypatch.setattr(network, "predict_step", oracle)

    def checked(pieces, *arguments):
        for piece, answer in answers(pieces, *arguments):
            answer["direction"][:] = piece.matrix @ [0.6, 0, 0.8]
            seen.append(piece.matrix)
            yield piece, answer

    monkeypatch.setattr(network, "_answers", checked)
    found = network.predict_scene(scene, {}, experiment, votes=3)
    high = (scene.cells["point"][:, 2] + scene.origin[2]).astype(np.float32) > 2
    assert len({matrix.tobytes() for matrix in seen}) > 10
    np.testing.assert_array_equal(found.labels, high)
    np.testing.assert_allclose(found.confidence, 1, rtol=1e-5)
    np.testing.assert_allclose(found.boundary, high / 2, rtol=1e-5)
    np.testing.assert_allclose(found.direction - [0.6, 0, 0.8], 0, atol=1e-5)


@pytest.mark.parametrize(("average", "winner"), [("probabilities", 0), ("logits", 1)])
def test_one_sure_vote_outweighs_two_mild_ones_only_as_logits(tmp_path, average, winner):
    scene, _ = calibrated_village(tmp_path)
    sums, rows = VoteSums(scene, average == "logits"), np.arange(len(scene))
    for first in (0.9, 0.9, 1e-4):
        chances = {"probabilities": [first, 1 - first, 0], "coarse": [0.1, 0.2, 0.7]}
        answer = {name: np.tile(np.float32(row), (len(rows), 1)) for name, row in chances.items()}
        sums.add(Piece(None, rows, rows, np.ones(len(rows), np.float32), np.eye(3)), answer)
    found = sums.result(complete=True)
    assert (found.labels == winner).all() and (found.coarse == 2).all()
    sure = 1 / (1 + (81e-4 / (1 - 1e-4)) ** (1 / 3))
    np.testing.assert_allclose(found.confidence, sure if winner else 1.8001 / 3, rtol=1e-4)


def test_each_vote_takes_its_view(tmp_path):
    scene, experiment = calibrated_village(tmp_path, predict__views=((0, 1), (90, 0.5)))
    covering = Covering.plan(scene, experiment.pipeline, 1)
    np.testing.assert_allclose(covering.pieces(covering.cores()[0])[0].matrix @ [2, 0, 2], [0, 1, 1], atol=1e-12)
