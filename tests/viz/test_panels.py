import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import imread

import pb_jax
from pb_jax.io import PointCloud
from pb_jax.viz.palette import class_colours


def test_the_picture_has_every_layer_the_levels_in_a_row_and_the_users_own_text(labelled, tmp_path, texts):
    classes = {"_first": 2, r"$\unknown$": 6}
    shown = pb_jax.view(labelled, tmp_path / "out.png", field="guess", classes=classes, title="a $_$ b")
    panels = {"Colour", "Truth", "Prediction", "Errors", "Confidence", "Boundary", "Direction"}
    assert panels | set(classes) | {"a $_$ b", "All 1,600 points"} <= set(texts)
    assert [text for text in texts if text.startswith("Level")] == ["Level 2", "Level 1", "Level 0"]
    assert [path.name for path in tmp_path.iterdir()] == ["out.png"]
    assert (shown._repr_png_(), shown._repr_html_()) == ((tmp_path / "out.png").read_bytes(), None)
    picture = imread(tmp_path / "out.png")[::4, ::4, :3]
    for colour in class_colours([2, 6]):
        assert (np.abs(picture - colour[None, None]).max(axis=-1) < 0.01).sum() > 1000


def test_what_is_left_out_is_stated(labelled, tmp_path, texts):
    cloud = PointCloud(labelled.xyz, {"label": np.maximum(np.arange(1600) // 20, 40)})
    pb_jax.view(cloud, tmp_path / "out.png", max_points=1000)
    stated = {"1,000 of 1,600 points, drawn at random", "The 30 commonest of 40 classes", "code 40"}
    assert stated <= set(texts)


def test_the_share_of_errors_leaves_out_what_is_cut_away(tmp_path, texts):
    floor = np.indices((30, 30, 1)).reshape(3, -1).T / 10
    ceiling = floor + np.array([[0, 0, 3]])
    room = PointCloud(np.vstack([floor, ceiling]), {"label": np.repeat([1, 2], 900), "guess": np.ones(1800, int)})
    for cutaway, share in ((False, "50.0%"), (True, "0.0%")):
        texts.clear()
        pb_jax.view(room, tmp_path / "out.png", field="guess", layers="errors", cutaway=cutaway)
        assert f"{share} of the labelled points shown are wrong" in texts
        assert "All 1,800 points" + ", cut away" * cutaway in texts
        assert any(text.startswith("Warning: the true codes 2 are never predicted") for text in texts)


def test_arrows_are_drawn_only_near_boundaries(labelled, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(Axes, "quiver", lambda _, column, row, right, down, **style: drawn.append(right))
    pb_jax.view(labelled, tmp_path / "out.png", layers="direction")
    # The boundary is likely only in the half whose arrows point to the right.
    assert len(drawn[0]) > 20 and (drawn[0] > 0).all()
