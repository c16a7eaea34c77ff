import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text

from pb_jax.io import PointCloud


@pytest.fixture
def labelled():
    """What `predict --field guess --extras --levels` makes of a georeferenced square whose halves differ."""
    x, y = np.indices((40, 40)).reshape(2, -1) / 4
    xyz = np.column_stack([x, y, (x >= 5) * 1.0]) + np.array([[770_600.001, 6_277_500.002, 20]])
    codes = {
        name: np.where(x >= edge, 6, 2) for name, edge in {"label": 5, "guess": 4, "level_1": 3, "level_2": 2}.items()
    }
    colour = {"red": x * 6000, "green": y * 6000, "blue": 0 * x}
    outputs = {"confidence": y / 10, "boundary": x / 10, "direction_x": np.sign(x - 5), "direction_y": 0 * x}
    return PointCloud(xyz, codes | colour | outputs | {"direction_z": 0 * x})


@pytest.fixture(scope="session")
def stored():
    """A folder with a tiny trained `run` and its `cloud.ply`. Read only."""
    return Path(__file__).parents[1] / "stored" / "0.1.0"


@pytest.fixture
def make_run(stored, tmp_path):
    """Makes a finished run without weights, from the stored one's manifest with other settings and another log."""

    def make(name, seed=0, miou=50.0, settings=None, log=None, **manifest):
        content = json.loads((stored / "run" / "run.json").read_text()) | manifest
        for key, value in ({"train.seed": seed} | (settings or {})).items():
            section, key = key.split(".")
            content["settings"][section][key] = value
        (folder := tmp_path / name).mkdir(parents=True)
        (folder / "run.json").write_text(json.dumps(content))
        log = log or [{"step": 120, "val_miou": miou}]
        (folder / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in log))
        return folder

    return make


@pytest.fixture
def texts(monkeypatch):
    """Collects each different text that a figure draws."""
    found, draw = [], Text.draw

    def spy(text, renderer):
        draw(text, renderer)
        if text.get_text() not in found:
            found.append(text.get_text())

    monkeypatch.setattr(Text, "draw", spy)
    return found


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    flags = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-component-update"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=os.path.realpath(chromium), args=flags)


@contextmanager
def offline_tab(browser, **options):
    """Yields a tab, and the list of its console errors, exceptions, dialogs and requests beyond the page."""
    context, faults = browser.new_context(offline=True, **options), []
    page = context.new_page()
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on(
        "request",
        lambda request: request.url == page.url or request.is_navigation_request() or faults.append(request.url),
    )
    yield page, faults
    context.close()


@pytest.fixture(scope="module")
def tabs(browser):
    desk = {"viewport": {"width": 700, "height": 480}}
    phone = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True, "device_scale_factor": 2}
    with offline_tab(browser, **desk) as first, offline_tab(browser, **phone) as second:
        yield {"desk": first, "phone": second}


@pytest.fixture
def show(tabs, tmp_path):
    """Opens a page in a tab that all tests share. Any fault in the tab fails the test."""

    def show(content, device="desk"):
        (path := tmp_path / "page.html").write_bytes(content)
        page, _ = tabs[device]
        page.goto(path.as_uri())
        return page

    yield show
    faults = [own.pop() for _, own in tabs.values() for _ in range(len(own))]
    assert faults == []
