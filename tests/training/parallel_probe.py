"""Saves the loss, gradients and statistics of one unevenly filled global batch. Run by test_parallel.py."""

import sys

import jax
import numpy as np

from pb_jax.gradcheck.suite import small_batch
from pb_jax.system import devices
from pb_jax.training.step import loss_and_gradients
from tests.helpers import village_experiment


def result():
    experiment = village_experiment()
    packs = [small_batch(experiment, seed) for seed in range(4)]
    most = np.max([pack.sizes for pack in packs], axis=0)
    packs = [small_batch(experiment, seed, most - pack.sizes + 8) for seed, pack in enumerate(packs)]
    batch = jax.tree.map(lambda *parts: np.concatenate(parts), *packs)
    for level in batch.levels:  # one pack loses a crop, and one is empty
        level.mask[1] &= level.crop[1] == 0
        level.mask[3] = False
    own = jax.tree.map(lambda array: array[devices.own_packs(4)], batch)
    variables = devices.replicate(experiment.initial_variables())
    step = jax.jit(lambda *arguments: loss_and_gradients(*arguments, jax.random.key(0), experiment))
    compiled = step.lower(variables, devices.split(own)).compile()
    assert "all-gather" not in compiled.as_text()  # no device needs another's points
    return [np.asarray(leaf) for leaf in jax.tree.leaves(compiled(variables, devices.split(own)))]


if __name__ == "__main__":
    out, *team = sys.argv[1:]
    if team:
        devices.connect(team[0], 2, int(team[1]))
    np.savez(out, *result(), devices=jax.device_count())
