import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.text import Text

from pb_jax.errors import InputError
from pb_jax.viz import panels
from pb_jax.viz.palette import class_colours

COUNT = 300


def draw(path, xyz=None, **changes):
    rng = np.random.default_rng(0)
    arguments = {
        "colour": rng.random((COUNT, 3)),
        "truth": np.arange(COUNT) % 3 - 1,
        "prediction": (np.arange(COUNT) % 2).astype(np.uint8),
        "boundary": rng.random(COUNT),
        "direction": np.eye(3)[np.arange(COUNT) % 3],
        "class_names": ["_first", r"$\unknown$"],
        "title": "a $_$ b",
    }
    panels.save_panels(path, rng.random((COUNT, 3)) if xyz is None else xyz, **arguments | changes)


@pytest.fixture
def texts(monkeypatch):
    """Collects the text of each figure saved."""
    found, save = set(), Figure.savefig

    def spy(figure, *args, **kwargs):
        found.update(text.get_text() for text in figure.findobj(Text))
        save(figure, *args, **kwargs)

    monkeypatch.setattr(Figure, "savefig", spy)
    return found


def test_the_picture_has_five_panels_and_the_users_own_text(tmp_path, texts):
    draw(tmp_path / "out.png")
    assert {
        "Input",
        "Truth",
        "Prediction",
        "Boundary",
        "_first",
        r"$\unknown$",
        "ignored",
        "a $_$ b",
    } <= texts
    assert [path.name for path in tmp_path.iterdir()] == ["out.png"]
    picture = imread(tmp_path / "out.png")[..., :3]
    prediction = picture[: len(picture) // 2, -picture.shape[1] // 3 :]
    for colour in class_colours(2):
        assert (np.abs(prediction - colour).max(axis=-1) < 0.01).sum() > 1000


def test_what_is_left_out_is_stated(tmp_path, texts, monkeypatch):
    monkeypatch.setattr(panels, "MAX_POINTS", 100)
    names = [f"class {index}" for index in range(40)]
    draw(tmp_path / "out.png", colour=None, truth=None, class_names=names, prediction=np.full(COUNT, 39))
    assert {"Input (height)", "100 of 300 points", "The 30 commonest of 40 classes", "class 39"} <= texts
    assert not {"Truth", "ignored"} & texts


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"xyz": np.zeros((0, 3))}, "no points"),
        ({"xyz": np.full((COUNT, 3), np.nan)}, "xyz .* not finite"),
        ({"boundary": np.zeros(5)}, "boundary has shape"),
        ({"prediction": np.full(COUNT, 2)}, "prediction must"),
    ],
)
def test_bad_input_is_named(tmp_path, changes, cause):
    with pytest.raises(InputError, match=rf"out\.png: .*{cause}"):
        draw(tmp_path / "out.png", **changes)
