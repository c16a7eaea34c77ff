import jax
import numpy as np
import pytest

from pb_jax import load_config
from pb_jax.config.files import from_config
from pb_jax.config.settings import TrainSettings
from pb_jax.data.centres import Centres
from pb_jax.data.sampling import training_batch
from pb_jax.data.stored_batches import StoredBatches, write_batches
from pb_jax.training import clock
from pb_jax.training.device_augment import drop_features, turn_crops
from pb_jax.training.optimizer import build_optimizer, learning_rate, momentum, norm_rate
from pb_jax.training.step import Moment, initial_state, train_step
from tests.helpers import ROOT, calibrated_village

pytestmark = pytest.mark.usefixtures("quick_compile")


def first_batch(scene, experiment):
    return training_batch(Centres([scene], experiment.settings.crop), experiment.pipeline, 0)


def test_a_step_from_stored_tensors_equals_the_live_step(tmp_path):
    scene, experiment = calibrated_village(tmp_path)
    write_batches(tmp_path / "batches", [scene], experiment.pipeline, 1)
    stored, live = (
        train_step(initial_state(experiment), batch, Moment.at(experiment.settings, 0, 0.1), experiment)
        for batch in (StoredBatches(tmp_path / "batches").batch([0]), first_batch(scene, experiment))
    )
    jax.tree.map(np.testing.assert_array_equal, stored, live)
    assert np.isfinite(live[1]["total"])


def test_turning_on_the_device_moves_points_directions_and_normals_together(tmp_path):
    scene, experiment = calibrated_village(tmp_path, batch__crops=6)
    batch, determinants = first_batch(scene, experiment), set()
    turned = jax.device_get(turn_crops(batch, jax.random.key(0), experiment.pipeline))
    finest = batch.levels[0]
    np.testing.assert_array_equal(turned.features[..., :3], batch.features[..., :3])
    for crop in range(finest.crop.max()):

        def vectors(one, crop=crop):
            own = [level.points[level.mask & (level.crop == crop)] for level in one.levels]
            rows = finest.mask & (finest.crop == crop)
            return np.vstack([*own, one.targets.direction[rows], one.features[rows][:, 3:]])

        matrix = np.linalg.lstsq(vectors(batch), vectors(turned))[0]
        np.testing.assert_allclose(vectors(batch) @ matrix, vectors(turned), atol=1e-4)
        np.testing.assert_allclose(matrix @ matrix.T, np.eye(3), atol=1e-4)
        determinants.add(round(np.linalg.det(matrix)))
    assert determinants == {-1, 1}


def test_features_are_dropped_by_whole_crops(tmp_path):
    scene, experiment = calibrated_village(tmp_path, batch__crops=8, augment__drop_probability=0.5)
    batch = first_batch(scene, experiment)
    batch = batch._replace(features=np.ones_like(batch.features))
    features, (finest, _) = (
        np.array(drop_features(batch, jax.random.key(0), experiment.pipeline).features),
        batch.levels,
    )
    assert np.delete(features, 2, axis=-1).all()
    shares = {features[finest.mask & (finest.crop == crop)][:, 2].mean() for crop in range(finest.crop.max())}
    assert shares == {0, 1}


def test_raw_points_turn_and_lose_features_with_their_cells(tmp_path):
    scene, experiment = calibrated_village(tmp_path, raw=True, batch__crops=8, augment__drop_probability=0.5)
    batch, key = first_batch(scene, experiment), jax.random.key(0)
    real, own = batch.mask[0], batch.raw.up[0, batch.mask[0], 0]

    def vectors(one):
        return np.stack([one.raw.points[0, real], one.levels[0].points[0, own], one.targets.direction[0, real]], 1)

    before, after = vectors(batch), vectors(jax.device_get(turn_crops(batch, key, experiment.pipeline)))
    assert before[:, 2].any() and np.abs(after - before).mean() > 0.5
    np.testing.assert_allclose(after @ after.mT, before @ before.mT, atol=1e-3)

    ones = batch._replace(features=batch.features * 0 + 1, raw=batch.raw._replace(features=batch.raw.features * 0 + 1))
    dropped = jax.device_get(drop_features(ones, key, experiment.pipeline))
    np.testing.assert_array_equal(dropped.raw.features[0, real], dropped.features[0, own])
    assert dropped.raw.features[0, real, :-1].all() and 0 < dropped.raw.features[0, real, -1].mean() < 1


def test_the_published_schedules_and_sgd():
    kpconv, pointnet = (
        from_config(load_config(ROOT / f"configs/s3dis_{n}.py")).provisional.optimizer for n in ("kpconv", "pointnet2")
    )
    assert learning_rate(kpconv, 150 / 500) == pytest.approx(1e-3)
    assert [learning_rate(pointnet, epoch / 32) for epoch in (9.9, 10, 31)] == pytest.approx([1e-3, 7e-4, 3.43e-4])
    assert norm_rate(pointnet, 20 / 32, 60_000) == pytest.approx(0.025)
    optimizer, weight = build_optimizer(kpconv), np.array([2.0])
    first, state = optimizer.update(np.array([500.0]), optimizer.init(weight), weight)
    second, _ = optimizer.update(np.array([1.0]), state, weight)
    assert [first[0], second[0]] == pytest.approx([100.002, 0.98 * 100.002 + 1.002])


def test_the_schedules_of_the_retro_fpn_experiments():
    def rates(name, *moments, of=learning_rate):
        settings = from_config(load_config(ROOT / f"configs/{name}_retro.py")).provisional.optimizer
        return pytest.approx([of(settings, moment) for moment in moments], rel=1e-3)

    assert rates("s3dis_point_transformer", 0.59, 0.6, 0.8) == [0.1, 0.01, 0.001]
    assert rates("s3dis_minkunet", 0, 0.5) == [0.1, 0.1 * 0.5**0.9]
    assert rates("semantickitti_minkunet", 0, 0.25, 0.5, 0.75) == [0.24, 0.12, 0.096, 0.048]
    assert rates("scannet_ptv2", 0, 0.05, 1) == [5e-4, 5e-3, 5e-7]
    assert rates("scannet_ptv2", 0, 0.05, 1, of=momentum) == [0.95, 0.85, 0.95]


def test_the_schedule_is_fitted_to_the_minutes(monkeypatch):
    now = [20.0]  # preparation and compilation took this long
    monkeypatch.setattr(clock.time, "monotonic", lambda: now[0])
    timed, seen = clock.Clock(TrainSettings(minutes=1), started=0.0), []
    while timed.progress < 1:
        now[0] += 0.1
        timed.tick()
        timed.settle(timed.by_time)
        seen.append(timed.progress)
        if timed.step == 100:
            now[0] += 10  # a validation
            timed.skip_pause()
    assert now[0] == pytest.approx(60 - timed.reserve, abs=0.11)
    assert seen[0] == 0 and np.diff(seen).min() > 0 and np.diff(seen).max() < 0.01
