import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from pb_jax.io import COLOUR, PointCloud, array_source
from pb_jax.scenes.outline import outline
from pb_jax.scenes.prepare import read_records, record_dtype, write_scene
from pb_jax.scenes.scene import Scene
from pb_jax.surveys.context import Margins, adjoining
from pb_jax.surveys.fingerprints import Fingerprint
from tests.helpers import preparation_of, scene_of, village, village_experiment


def box(x, y, side=50, z=0):
    return [[x, y, z], [x + side, y + side, z + 10]]


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ([box(0, 0), box(50.1, 0), box(100, 50), box(300, 0)], [[1], [0, 2], [1], []]),
        ([box(0, 0), box(40, 0)], [[], []]),
        ([box(0, 0), box(0, 0, z=10)], [[], []]),
        ([box(0, 0), box(3, 2), box(50, 0)], [[], [], []]),
        ([box(0, 0, 1), box(0, 0, 1)], [[], []]),
    ],
    ids=["sides and corners", "overlapping", "storeys", "touching by chance", "smaller than a seam"],
)
def test_which_clouds_adjoin(boxes, expected):
    assert adjoining(np.array(boxes, float), 0.5) == expected


def scenes_with_context(sources, experiment, folder):
    preparation = preparation_of(experiment)
    outlines = [outline(read_records(source, preparation.fields), preparation.grid) for source in sources]
    margins = Margins(sources, outlines, preparation, 4.0, folder)
    for number, source in enumerate(sources):
        with margins.context_for(number) as context:
            write_scene(source, preparation, folder / str(number), context=context)
    return [Scene(folder / str(number), source.name) for number, source in enumerate(sources)]


def test_nine_tiles_give_context_in_one_read_each(tmp_path):
    cloud, experiment, reads, sources = village(), village_experiment(), Counter(), []
    cloud.xyz[:, :2] += np.random.default_rng(0).normal(0, 1e-3, (len(cloud), 2))  # no ties among neighbours
    whole, owner = scene_of(cloud, experiment, tmp_path / "whole"), np.clip(cloud.xyz[:, :2] // 10, 0, 2)

    def counted(source):
        return replace(source, chunks=lambda: reads.update([source.name]) or source.chunks())

    tiles = [(owner == [place]).all(axis=1) for place in itertools.product(range(3), repeat=2)]
    for number, rows in enumerate(tiles):
        fields = {name: values[rows] for name, values in cloud.fields.items()}
        sources.append(counted(array_source(PointCloud(cloud.xyz[rows], fields), str(number))))
    middle = scenes_with_context(sources, experiment, tmp_path)[4]
    assert set(reads.values()) == {3} and not list(tmp_path.glob("margin*"))  # outline, margins, scene
    assert middle.points == tiles[4].sum() and len(middle) > 2 * middle.own_cells
    ours, expected = middle.cells[middle.raw(slice(None))["cell"]], whole.cells[whole.raw(slice(None))["cell"]]
    for name in ("point", "fields", "normal"):
        np.testing.assert_allclose(ours[name], expected[name][tiles[4]], atol=1e-5)


@pytest.mark.parametrize(("scale", "shared"), [(257, True), (0, False)])
def test_a_margin_takes_the_scale_of_the_cloud_that_sees_it(tmp_path, scale, shared):
    cloud = village(points=700, side=10.0)

    def tile(x, scale):
        fields = dict.fromkeys([*COLOUR, "intensity"], np.full(len(cloud), 100 * scale))
        return array_source(PointCloud(cloud.xyz + np.array([x, 0, 0]), dict(cloud.fields) | fields))

    experiment = village_experiment(data__features="rgb,intensity")
    scene, _ = scenes_with_context([tile(0, 1), tile(10, scale)], experiment, tmp_path)
    assert (len(scene) > scene.own_cells) == shared
    np.testing.assert_allclose(scene.cells["fields"], 100, rtol=1e-5)


def test_an_outline_leaves_out_far_specks_but_not_far_parts(monkeypatch):
    monkeypatch.setattr("pb_jax.io.cloud.CHUNK_POINTS", 500)
    near = village(points=1000).xyz
    parts = np.vstack([near, near[:200] + np.array([5000, 0, 0])])
    points = np.random.default_rng(0).permutation(np.vstack([parts, [[0, -9e5, 0], [0, 0, 7e5]]]))
    found = outline(read_records(array_source(PointCloud(points)), ()), 0.5)
    np.testing.assert_array_equal(found.box, [parts.min(axis=0), parts.max(axis=0)])
    np.testing.assert_array_equal(found.bounds, [points.min(axis=0), points.max(axis=0)])


def margins_of(clouds, folder, reach=30.0):
    """Returns the points that each cloud is given."""
    preparation, sources = preparation_of(village_experiment()), [array_source(PointCloud(xyz)) for xyz in clouds]
    prints, found = [Fingerprint() for _ in clouds], []
    records = (own.taken_from(read_records(one, preparation.fields)) for own, one in zip(prints, sources, strict=True))
    margins = Margins(sources, [outline(own, preparation.grid) for own in records], preparation, reach, folder, prints)
    for number in range(len(clouds)):
        with margins.context_for(number) as context:
            parts = [
                np.fromfile(path, record_dtype(len(preparation.fields)))
                for path in (context.margins if context else ())
            ]
            found.append(np.concatenate([np.empty((0, 3)), *(part["xyz"] for part in parts)]))
    return found


def tiled(seed, buffer, edges=(0, 12, 24, 36, 38)):
    xyz = village(seed, 20_000, 38.0).xyz
    spans = [(low - buffer, high + buffer) for low, high in itertools.pairwise(edges)]
    xyz = np.unique(xyz[(xyz[:, :2] < 38).all(axis=1)], axis=0)
    x, y, _ = xyz.T
    return xyz, [xyz[(a <= x) & (x < b) & (c <= y) & (y < d)] for (a, b), (c, d) in itertools.product(spans, repeat=2)]


@pytest.mark.parametrize(("buffer", "epochs"), [(0, 1), (0.5, 1), (5, 1), (5, 2)])
def test_a_tile_and_its_margins_hold_each_point_within_reach_once(tmp_path, buffer, epochs):
    """The last tiles are slivers, and with a buffer lie wholly within their neighbours."""
    surveys = [tiled(seed, buffer) for seed in range(epochs)]
    found = margins_of([tile for _, tiles in surveys for tile in tiles], tmp_path, reach=40.0)
    for number, (whole, tiles) in enumerate(surveys):
        for tile, margin in zip(tiles, found[16 * number :], strict=False):
            seen = np.vstack([tile, margin])
            np.testing.assert_array_equal(seen[np.lexsort(seen.T[::-1])], whole)


def test_overlapping_clouds_of_other_points_are_not_mixed(tmp_path):
    assert not any(map(len, margins_of([village(0).xyz, village(1).xyz + np.array([[22, 0, 0]])], tmp_path)))
