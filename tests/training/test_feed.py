import functools
import itertools

import jax
import numpy as np
import pytest

import pb_jax
from pb_jax.config.settings import TrainSettings
from pb_jax.data.batch import Batch, Level, Targets
from pb_jax.data.centres import Centres
from pb_jax.data.parcels import Parcel
from pb_jax.data.sampling import training_batch
from pb_jax.runs import RunFolder
from pb_jax.system import devices
from pb_jax.training import dispatch, loop
from pb_jax.training.clock import Clock
from pb_jax.training.feed import Feed, suited_reuse
from tests.helpers import CLASSES, MODELS, TINY, calibrated_village, village


def assert_same(ours, theirs):
    jax.tree.map(functools.partial(np.testing.assert_array_equal, strict=True), ours, theirs)


def numbered(number, points=2):
    """A batch whose features are its number, and whose table holds the greatest entry that it may."""
    vectors, flags = np.zeros((1, points, 3), np.float32), np.ones((1, points), bool)
    level = Level(vectors, flags, np.zeros((1, points), np.int32), np.full((1, points, 1), points, np.int32))
    return Batch((level,), vectors + number, Targets(np.full((1, points), -1, np.int32), flags, vectors, flags))


@pytest.mark.parametrize("model", MODELS)
def test_a_parcel_gives_back_its_batch_from_two_smaller_buffers(tmp_path, model):
    scene, experiment = calibrated_village(tmp_path, model__retro=True, **MODELS[model])
    batch = training_batch(Centres([scene], experiment.settings.crop), experiment.pipeline, 0, numbers=(0, 1))
    parcel = Parcel.of(batch)
    assert_same(parcel.unpacked(), batch)
    assert_same(jax.device_get(jax.jit(lambda own: Parcel(own, parcel.layout).unpacked())(parcel.buffers)), batch)
    assert len(parcel.buffers) == 2
    assert sum(one.nbytes for one in parcel.buffers) < 0.9 * sum(one.nbytes for one in jax.tree.leaves(batch))


@pytest.mark.parametrize("points", [2**15, 2**16 - 1, 2**16])
def test_a_table_keeps_its_entries_at_the_limit_of_16_bits(points):
    assert_same(Parcel.of(numbered(0, points)).unpacked(), numbered(0, points))


@pytest.mark.parametrize("start", range(5))
def test_reused_batches_come_in_the_same_order_from_any_step(start):
    parcels = itertools.islice(Feed(numbered, reuse=3).starting_at(start), 12 - start)
    assert [int(one.unpacked().features.max()) for one in parcels] == [0, 1, 2, 1, 2, 3, 2, 3, 4, 3, 4, 5][start:]


@pytest.mark.parametrize(("gpu", "cores", "reuse"), [(False, 2, 1), (True, 1, 5), (True, 4, 3), (True, 16, 1)])
def test_batches_are_reused_only_if_few_cores_feed_a_gpu(monkeypatch, gpu, cores, reuse):
    monkeypatch.setattr(devices, "accelerated", lambda: gpu)
    monkeypatch.setattr(devices, "cores", lambda: cores * jax.local_device_count())
    assert suited_reuse() == reuse


def test_a_call_ends_at_each_checkpoint_and_validation():
    clock, ends = Clock(TrainSettings(steps=22, checkpoint_every=8, validations=2), 0.0), []
    while clock.progress < 1:
        steps = clock.next_steps(5)
        assert [progress for _, progress in steps] == [step / 22 for step, _ in steps]
        clock.tick(len(steps))
        clock.settle(0.0)
        ends.append(clock.step)
    assert ends == [5, 8, 10, 11, 15, 16, 20, 22]


@pytest.mark.slow
def test_several_steps_in_a_call_learn_as_single_ones_and_resume_exactly(tmp_path, monkeypatch, capsys):
    def train(name, **changes):
        overrides = TINY | {"train.log_every": 5, "optimizer.name": "sgd"} | changes
        return pb_jax.train(
            village(), tmp_path / name, classes=CLASSES, overrides=overrides, steps=17, checkpoint_every=7
        )

    def interrupted(state, parcels, moments, *rest):
        if moments[0].step == 10:
            raise KeyboardInterrupt
        return dispatch.run_steps(state, parcels, moments, *rest)

    def as_on_a_gpu(cores):
        monkeypatch.setattr(devices, "accelerated", lambda: True)
        monkeypatch.setattr(devices, "cores_per_device", lambda: cores)
        monkeypatch.setattr(devices, "data_workers", lambda: 0)

    single = train("single", **{"batch.reuse": 3})
    as_on_a_gpu(cores=3)
    several = train("several")
    assert several.settings == single.settings and "Each batch serves 3 steps" in capsys.readouterr().err
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), several.variables, single.variables)
    assert list(RunFolder(several.folder).metrics.records())[-1]["step"] == 17

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "run_steps", interrupted)
        train("broken")
    as_on_a_gpu(cores=64)  # the run keeps what it chose
    assert_same(*jax.device_get([train("broken").variables, several.variables]))
