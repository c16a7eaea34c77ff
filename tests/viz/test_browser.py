"""The pages in headless Chromium, offline."""

import base64
import io

import numpy as np
import pytest
from matplotlib.image import imread
from PIL import Image

import pb_jax
from pb_jax.api import viewing
from pb_jax.io import PointCloud, Source
from pb_jax.system.status import log
from pb_jax.viz.palette import class_colours

HOSTILE = "</script><script>alert(1)</script>{{ 1 }}<!--"
FILE_NAME = "<script>alert(1)<img src=x>"
# Both canvases as one PNG. It runs in the frame that draws them, before WebGL clears its buffer.
SNAPSHOT = """() => new Promise((done) => {
  redraw();
  requestAnimationFrame(() => {
    const both = Object.assign(document.createElement("canvas"), { width: canvas.width, height: canvas.height });
    for (const part of [canvas, byId("overlay")]) both.getContext("2d").drawImage(part, 0, 0);
    done(both.toDataURL().split(",")[1]);
  });
})"""


def pixels(frame):
    return imread(io.BytesIO(base64.b64decode(frame.evaluate(SNAPSHOT))))[..., :3]


def area(picture, code):
    return (np.abs(picture - class_colours([code])[None]).max(axis=-1) < 0.01).sum()


@pytest.fixture
def viewer(show, labelled, tmp_path):
    pb_jax.write_cloud(path := tmp_path / f"{FILE_NAME}.ply", labelled)
    return show(pb_jax.view(path, field="guess", classes={"ground": 2, HOSTILE: 6}, max_points=1500).content)


def page_of(cloud, **options):
    return pb_jax.view(cloud, field="guess", classes={"low": 2, "high": 6}, **options).content


def press(page, name):
    page.get_by_role("button", name=name, exact=True).dispatch_event("click")


def readout(page):
    return dict(zip(*(page.locator(f"#readout {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))


def picked_row(page, cloud):
    place = np.array([readout(page)["x, y, z (m)"].split(",")], float)
    (row,) = np.flatnonzero(np.abs(cloud.xyz - place).max(axis=1) < 1e-6)
    return row


def ink(page):
    """The (x, y) [P, 2] of the pixels that are drawn black over the points."""
    return np.argwhere(pixels(page).max(axis=-1) < 0.1)[:, ::-1] + 0.5


def test_every_layer_draws_and_the_users_names_stay_text(viewer):
    assert viewer.title() == viewer.inner_text("h1") == f"{FILE_NAME}.ply"
    assert viewer.locator("#classes .name").all_inner_texts() == ["ground", HOSTILE]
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
    assert readout(viewer) == {}  # none of these picks a point
    viewer.mouse.dblclick(520, 240)
    centre = viewer.evaluate("camera.target.map((value, i) => value + cloud.origin[i])")
    np.testing.assert_allclose(centre, labelled.xyz[picked_row(viewer, labelled)], rtol=0, atol=1e-5)


def test_a_page_draws_inside_a_notebook(show, labelled):
    tab = show(pb_jax.view(labelled, title=HOSTILE)._repr_html_().encode())
    assert tab.frames[1].inner_text("h1") == HOSTILE
    assert area(pixels(tab.frames[1]), 6) > 1000


def test_a_picked_error_is_marked_and_described_until_it_is_hidden(show, labelled):
    page = show(page_of(labelled, layers="errors"))
    assert "a point" in page.inner_text("#hint") and len(ink(page)) == 0
    press(page, "From above")
    picture, left = pixels(page), page.locator("#points").bounding_box()["x"]
    wrong = np.argwhere((picture[..., 0] > 0.5) & (picture[..., 1] < 0.2))
    y, x = wrong.mean(axis=0).round()
    page.mouse.click(left + x, y)
    fields = {name: values[picked_row(page, labelled)] for name, values in labelled.fields.items()}
    assert (fields["label"], fields["guess"]) == (2, 6)
    told = readout(page)
    assert (told["True class"], told["Predicted class"]) == ("low", "high")
    assert float(told["Confidence"]) == pytest.approx(fields["confidence"], abs=0.0051)
    mark = ink(page).mean(axis=0)
    assert np.hypot(*(mark - (x, y))) < 13

    page.evaluate("camera.pan(40, 20)")
    np.testing.assert_allclose(ink(page).mean(axis=0), mark + np.array([40, 20]), atol=1)
    page.get_by_label("high").uncheck()
    assert readout(page) == {} and len(ink(page)) == 0
    page.mouse.click(left + 120, 240)
    assert readout(page)["True class"] == "low"
    page.mouse.click(left + 2, 240)  # beside the cloud
    assert readout(page) == {}


@pytest.mark.parametrize("device", ["desk", "phone"])
def test_a_pick_hits_the_point_whose_colour_is_under_it(show, device):
    rng = np.random.default_rng(0)
    rgb = {name: rng.integers(256, size=2000) for name in ("red", "green", "blue")}
    cloud = PointCloud((rng.random((2000, 3)) * np.array([[10, 10, 0.01]])).round(3), rgb)  # flat, so unshaded
    page = show(pb_jax.view(cloud).content, device)
    press(page, "From above")
    picture, box = (255 * pixels(page)).round(), page.locator("#points").bounding_box()
    ratio, (height, width, _) = page.evaluate("devicePixelRatio"), picture.shape
    places = [(x, y) for x, y in rng.integers(40, np.array([width, height]) / ratio - 40, (60, 2)).tolist()]
    places = [(x, y) for x, y in places if picture[y * ratio, x * ratio].min() < 255]
    picks = page.evaluate("(places) => places.map(([offsetX, offsetY]) => pointNear({ offsetX, offsetY }))", places)
    colours = np.column_stack(list(rgb.values()))
    assert len(places) > 30
    np.testing.assert_array_equal(colours[picks], [picture[y * ratio, x * ratio] for x, y in places])
    x, y = places[0]
    (page.touchscreen.tap if device == "phone" else page.mouse.click)(box["x"] + x, box["y"] + y)
    assert picked_row(page, cloud) == picks[0]


def test_a_cut_shows_its_height_and_the_share_of_errors_follows_what_is_shown(show, labelled):
    page = show(page_of(labelled, layers="errors"))
    assert page.inner_text("#share") == "10.0% of the 1,600 labelled points shown are wrong"
    page.locator("#cut").fill("0.25")  # above the middle of the cloud
    assert page.inner_text("#height") == "20.750 m"
    assert page.inner_text("#share") == "20.0% of the 800 labelled points shown are wrong"
    assert page.locator("#errors .count").all_inner_texts() == ["640", "160"]
    page.get_by_label("high").uncheck()
    assert page.inner_text("#share") == "0.0% of the 640 labelled points shown are wrong"
    page.get_by_label("low").uncheck()
    assert page.inner_text("#share") == "No labelled point is shown" and pixels(page).min() == 1


def test_a_hidden_class_stays_hidden_on_every_layer(show, labelled):
    page = show(page_of(labelled))
    press(page, "From above")
    page.get_by_label("low").uncheck()
    for name in page.locator("nav button").all_inner_texts():
        press(page, name)
        drawn = pixels(page).min(axis=-1) < 1
        # Each layer with classes has "low" in at least the western fifth, and "high" in the eastern half.
        assert not drawn[:, :70].any() and drawn[100:380, 260:380].all(), name
        assert not page.get_by_label("low").is_checked()


def test_directions_from_above_are_arrows_near_boundaries_with_a_key(show, labelled):
    x, y, _ = (labelled.xyz - labelled.xyz.min(axis=0, keepdims=True)).T
    tilted = y < 5  # the others are upright
    fields = {
        "boundary": 1.0 * (abs(x - 5) < 0.6),
        "direction_x": 0.4 * tilted,
        "direction_z": np.where(tilted, 0.9, 1),
    }
    page = show(page_of(PointCloud(labelled.xyz, labelled.fields | fields)))
    assert not page.is_visible("#arrow-key")
    press(page, "Direction")
    press(page, "From above")
    assert page.locator("#arrow-key dd").all_inner_texts() == ["along the screen", "towards you", "away from you"]
    assert page.is_visible("#arrow-key") and "at least 0.5" in page.inner_text("#note")
    drawn = ink(page)
    assert len(drawn) > 200 and np.abs(drawn[:, 0] - 210).max() < 60  # the middle of 420 pixels
    arrows = page.evaluate("chooseArrows(camera, layer.arrows, renderer.pointsOnScreen(camera, pointSize()))")
    south, north = ([arrow for arrow in arrows if side * (arrow["y"] - 240) > 20] for side in (1, -1))
    assert south and all(arrow["dx"] > 0 and not arrow["steep"] for arrow in south)
    assert north and all(arrow["steep"] and not arrow["away"] for arrow in north)


def test_a_warning_about_the_cloud_is_on_the_page_once_without_its_folder(show, labelled, monkeypatch, capsys):
    def chunks():
        log.info("reading")
        log.warning("%s: %s", "/home/someone/tile.laz", HOSTILE)
        yield labelled

    monkeypatch.setattr(viewing, "one_cloud", lambda *_, **__: Source("/home/someone/tile.laz", chunks))
    page = show(page_of("tile.laz"))
    assert page.locator(".warning").all_inner_texts() == [f"Warning: tile.laz: {HOSTILE}"]
    assert HOSTILE in capsys.readouterr().err


def test_on_a_phone_every_control_is_as_large_as_a_fingertip(show, labelled):
    page = show(page_of(labelled), "phone")
    sizes = page.locator("button, label, input[type=range]").evaluate_all(
        "(all) => all.map((one) => Math.min(one.offsetWidth, one.offsetHeight))"
    )
    assert len(sizes) > 15 and min(sizes) >= 44
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#points").bounding_box()["height"] > 320


def test_a_report_is_legible_on_a_phone_and_the_users_names_stay_text(show, make_run):
    log = [{"step": 120, "loss": 1, "val_miou": 50, "val_iou": {HOSTILE: 12.3}, "val_confusion": [[1, 2], [3, 4]]}]
    settings = {"data.classes": [f"{HOSTILE}=2", "b=6"], "loss.class_weights": [1, 1]}
    page = show(pb_jax.report(make_run(FILE_NAME, settings=settings, log=log)).content, "phone")
    assert f"{HOSTILE}\t12.3" in page.inner_text("table") and FILE_NAME in page.inner_text("table")
    assert page.locator("script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    charts = page.evaluate("[...document.images].map((image) => [image.src, image.naturalWidth, image.clientWidth])")
    assert len(charts) == 5
    for source, stored_width, shown_width in charts:
        dpi, _ = Image.open(io.BytesIO(base64.b64decode(source.split(",")[1]))).info["dpi"]
        assert shown_width <= 360 and 10 / 72 * dpi * shown_width / stored_width >= 12  # pixels, of 10-point text


def test_runs_that_list_their_classes_in_other_orders_show_the_same_confusion_matrix(show, make_run):
    confusion, classes = np.array([[8, 2, 0], [0, 5, 5], [1, 0, 9]]), np.array(["a=2", "b=6", "c=5"])

    def run(name, order, matrix):
        log = [{"step": 120, "val_miou": 1, "val_confusion": matrix[np.ix_(order, order)].tolist()}]
        return make_run(name, settings={"data.classes": classes[order].tolist()}, log=log)

    runs = [run("run1", [0, 1, 2], confusion), run("run2", [2, 0, 1], confusion), run("run3", [0, 1, 2], confusion.T)]
    sources = show(pb_jax.report(runs).content).evaluate("[...document.images].map((image) => image.src)")
    first, second, other = (
        imread(io.BytesIO(base64.b64decode(one.split(",")[1])))[45:] for one in sources[-3:]
    )  # no titles
    assert np.abs(first - second).max() < 0.01 < np.abs(first - other).max()
