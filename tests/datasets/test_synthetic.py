import numpy as np
import pytest
from scipy.spatial import KDTree

from pb_jax.datasets.synthetic import CLASSES, make_room
from pb_jax.errors import InputError
from pb_jax.io.cloud import COLOUR


def test_the_seed_decides_the_room():
    first, again, other = (make_room(seed, 0.2) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.xyz, again.xyz)
    np.testing.assert_equal(first.fields, again.fields)
    assert len(first) != len(other)


@pytest.mark.parametrize("seed", range(8))
def test_a_room_has_every_class_within_its_size(seed):
    room = make_room(seed, 0.15)
    assert {name: values.dtype for name, values in room.fields.items()} == dict.fromkeys(("label", *COLOUR), np.uint8)
    assert np.unique(room.fields["label"]).tolist() == [code for (code,) in CLASSES.values()]
    size = np.ptp(room.xyz, axis=0)
    assert (size > (4, 4, 2.5)).all() and (size < (6.05, 6.05, 3.05)).all()


@pytest.mark.parametrize("name", ["door", "window", "board"])
def test_fittings_are_flush_and_cut_out_of_the_wall(name):
    room = make_room(0, 0.06)
    fitting, wall = (room.xyz[room.fields["label"] == CLASSES[key][0]] for key in (name, "wall"))
    to_outline = np.minimum(fitting - wall.min(axis=0), wall.max(axis=0) - fitting)[:, :2].min(axis=1)
    assert to_outline.max() < 0.03
    assert np.median(KDTree(wall).query(fitting)[0]) > 0.1


def test_colour_helps_without_giving_the_label_away():
    def sample(seeds):
        rooms = [make_room(seed, 0.25).fields for seed in seeds]
        return np.concatenate([np.column_stack([room[key] for key in (*COLOUR, "label")]) for room in rooms])

    known, new = sample(range(10)), sample(range(10, 15))
    right = known[KDTree(known[:, :3]).query(new[:, :3])[1], 3] == new[:, 3]
    assert 0.25 < np.mean([right[new[:, 3] == code].mean() for (code,) in CLASSES.values()]) < 0.8


@pytest.mark.parametrize("spacing", [0, -1, np.nan])
def test_bad_spacing_is_refused(spacing):
    with pytest.raises(InputError, match="spacing"):
        make_room(0, spacing)
