"""The pages in headless Chromium, offline."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
from matplotlib.image import imread

import pb_jax
from pb_jax.viz.palette import class_colours

HOSTILE = "</script><script>alert(1)</script>{{ 1 }}<!--"
FILE_NAME = "<script>alert(1)<img src=x>"
# Both canvases as one PNG. It runs in the frame that draws them, before WebGL clears its buffer.
SNAPSHOT = """() => new Promise((done) => {
  redraw();
  requestAnimationFrame(() => {
    const both = Object.assign(document.createElement("canvas"), { width: canvas.width, height: canvas.height });
    for (const part of [canvas, byId("arrows")]) both.getContext("2d").drawImage(part, 0, 0);
    done(both.toDataURL().split(",")[1]);
  });
})"""


def pixels(frame):
    return imread(io.BytesIO(base64.b64decode(frame.evaluate(SNAPSHOT))))[..., :3]


def area(picture, code):
    return (np.abs(picture - class_colours([code])[None]).max(axis=-1) < 0.01).sum()


@pytest.fixture
def viewer(tab, labelled, tmp_path):
    pb_jax.write_cloud(path := tmp_path / f"{FILE_NAME}.ply", labelled)
    pb_jax.view(path, tmp_path / "view.html", field="guess", classes={"ground": 2, HOSTILE: 6}, max_points=1500)
    tab.goto((tmp_path / "view.html").as_uri())
    return tab


def test_every_layer_draws_and_the_users_names_stay_text(viewer):
    assert viewer.title() == viewer.inner_text("h1") == f"{FILE_NAME}.ply"
    assert viewer.locator("#legend .name").all_inner_texts() == ["ground", HOSTILE]
    assert "1,500 of 1,600 points" in viewer.inner_text("#caption")
    pictures = {}
    for button in viewer.locator("nav button").all():
        button.dispatch_event("click")
        pictures[button.inner_text()] = pixels(viewer)
    assert list(pictures) == [
        *("Colour", "Truth", "Prediction", "Errors", "Confidence", "Boundary", "Direction"),
        *("Level 2", "Level 1", "Level 0"),
    ]
    np.testing.assert_array_equal(pictures.pop("Level 0"), pictures["Prediction"])
    assert len({picture.tobytes() for picture in pictures.values()}) == len(pictures)
    assert 1000 < area(pictures["Level 2"], 2) < area(pictures["Prediction"], 2) < area(pictures["Truth"], 2)
    assert (pictures["Direction"].max(axis=-1) < 0.2).sum() > 500  # the arrows

    viewer.get_by_label("ground").uncheck()
    picture = pixels(viewer)
    assert area(picture, 2) == 0 and area(picture, 6) > 1000


def test_mouse_and_fingers_move_the_camera_and_a_point_keeps_its_millimetres(viewer, labelled):
    def changed(action):
        before = viewer.evaluate("({ turn: camera.azimuth, zoom: camera.zoom, target: camera.target })")
        action()
        pixels(viewer)
        after = viewer.evaluate("({ turn: camera.azimuth, zoom: camera.zoom, target: camera.target })")
        return {name for name in before if before[name] != after[name]}

    def drag(button):
        viewer.mouse.move(480, 240)
        viewer.mouse.down(button=button)
        viewer.mouse.move(490, 245)
        viewer.mouse.up(button=button)

    def pinch():
        session = viewer.context.new_cdp_session(viewer)
        for kind, places in (("touchStart", (450, 510)), ("touchMove", (430, 530)), ("touchEnd", ())):
            fingers = [{"x": x, "y": 240, "id": finger} for finger, x in enumerate(places)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})

    assert changed(lambda: drag("left")) == {"turn"}
    assert changed(lambda: drag("right")) == {"target"}
    assert changed(lambda: viewer.mouse.wheel(0, -100)) - {"target"} == {"zoom"}
    assert changed(pinch) - {"target"} == {"zoom"}
    viewer.mouse.dblclick(520, 240)
    place = [float(part.split()[1]) for part in viewer.inner_text("#status").split(",")]
    assert np.abs(labelled.xyz - np.array([place])).max(axis=1).min() < 1e-6


def test_a_page_draws_inside_a_notebook(tab, labelled):
    tab.set_content(pb_jax.view(labelled, title=HOSTILE)._repr_html_())
    assert tab.frames[1].inner_text("h1") == HOSTILE
    assert area(pixels(tab.frames[1]), 6) > 1000


def test_a_report_shows_its_charts_and_the_users_names_stay_text(tab, stored, tmp_path):
    run = shutil.copytree(stored / "run", tmp_path / FILE_NAME)
    manifest = json.loads((run / "run.json").read_text())
    manifest["settings"]["data"]["classes"] = [f"{HOSTILE}=2", "b=6", "c=5"]
    (run / "run.json").write_text(json.dumps(manifest))
    (run / "metrics.jsonl").write_text(json.dumps({"step": 1, "val_miou": 50, "val_iou": {HOSTILE: 12.3}}) + "\n")
    pb_jax.report(run, tmp_path / "report.html")
    tab.goto((tmp_path / "report.html").as_uri())
    assert f"{HOSTILE}\t12.3" in tab.inner_text("table") and FILE_NAME in tab.inner_text("table")
    assert tab.locator("script").count() == 0
    assert tab.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True, True]
