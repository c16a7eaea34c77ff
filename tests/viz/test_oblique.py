import numpy as np
import pytest

from pb_jax.datasets.synthetic import CLASSES, make_room
from pb_jax.viz.cloud.oblique import rasterize

SHAPE = (120, 150)


@pytest.mark.parametrize("offset", [(0, 0, 0), (500_000, 5_000_000, 300)])
def test_a_cutaway_shows_what_the_ceiling_and_near_walls_hide(offset):
    room = make_room(0, 0.08)

    def seen(cutaway):
        point = rasterize(room.xyz + np.array(offset), SHAPE, cutaway).point
        counts = np.bincount(room.fields["label"][point[point >= 0]], minlength=len(CLASSES))
        return {name for name, (code,) in CLASSES.items() if counts[code] > 10}

    assert seen(cutaway=True) == set(CLASSES) - {"ceiling"}
    assert seen(cutaway=False) & {"ceiling", "table", "chair"} == {"ceiling"}


@pytest.mark.parametrize("xyz", [np.zeros((1, 3)), np.ones((20, 3)), np.eye(3) * (1, 1, 0), np.eye(3)])
@pytest.mark.parametrize("cutaway", [False, True])
def test_degenerate_clouds_are_drawn(xyz, cutaway):
    picture = rasterize(xyz, SHAPE, cutaway).paint(np.zeros_like(xyz))
    assert np.unique(picture).tolist() == [0, 1]


def test_a_far_stray_point_does_not_shrink_the_picture():
    xyz = np.random.default_rng(0).random((2000, 3))
    alone, strayed = (rasterize(points, SHAPE, False).point >= 0 for points in (xyz, np.vstack([xyz, (0, 0, 900)])))
    assert alone.mean() > 0.2
    assert (alone == strayed).mean() > 0.97
