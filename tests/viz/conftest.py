import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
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
def texts(monkeypatch):
    """Collects the text of each figure saved."""
    found, save = [], Figure.savefig

    def spy(figure, *args, **kwargs):
        save(figure, *args, **kwargs)
        found.extend(text.get_text() for text in figure.findobj(Text))

    monkeypatch.setattr(Figure, "savefig", spy)
    return found


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    flags = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-component-update"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=os.path.realpath(chromium), args=flags)


@pytest.fixture
def tab(browser):
    """An offline tab. Any console error, exception, dialog or request beyond the page fails the test."""
    context, faults = browser.new_context(offline=True, has_touch=True, viewport={"width": 700, "height": 480}), []
    page = context.new_page()
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on(
        "request",
        lambda request: request.url == page.url or request.is_navigation_request() or faults.append(request.url),
    )
    yield page
    context.close()
    assert faults == []
