"""A survey's expected errors in plan view. It is drawn with Pillow, since importing Matplotlib takes half a second."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from pb_jax.system.wording import short

_SIDE, _BORDER, _HEAD, _KEY = 1000, 30, 60, 110  # pixels: the map's longer side, and the room around it
_RAMP = np.array([(255, 247, 200), (253, 190, 90), (232, 90, 50), (150, 10, 60), (50, 0, 60)])  # ever darker
_WORST = 0.4  # the share of errors at the ramp's end; fixed, so that two pictures can be compared
_FEW_FILES = 30  # so many are all named, however small
_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
_PAPER, _INK = (232, 236, 240), (30, 30, 30)


class Patch(NamedTuple):
    """One file on the map."""

    name: str
    share: float  # of its points that are expected to be wrong
    corners: np.ndarray  # [n, 2] metres: the south-west corner of each pixel that holds points
    pixel: np.ndarray  # [2] metres
    errors: np.ndarray  # [n] the share that is expected to be wrong in each pixel


class _Axis:
    """Distances along x or y, with the empty stretches between files shortened to at most `gap`."""

    def __init__(self, patches: Sequence[Patch], axis: int) -> None:
        starts = [np.unique(patch.corners[:, axis]) for patch in patches]
        stops = np.concatenate([own + patch.pixel[axis] for own, patch in zip(starts, patches, strict=True)])
        order = np.argsort(np.concatenate(starts))
        low, high = np.concatenate(starts)[order], np.maximum.accumulate(stops[order])
        gaps = np.maximum(low[1:] - high[:-1], 0)
        widest = (high[-1] - low[0] - gaps.sum()) / 2  # a gap as wide as half of all the data is shown as it is
        cut = gaps > widest
        self.shortened = bool(cut.any())
        self._places = np.r_[low[0], np.column_stack([high[:-1], low[1:]])[cut].ravel(), high[-1]]
        steps = np.diff(self._places)
        steps[1::2] = widest / (4 * max(cut.sum(), 2))
        self._distances = np.r_[0, np.cumsum(steps)]
        self.length = self._distances[-1]

    def __call__(self, places: np.ndarray) -> np.ndarray:
        return np.interp(places, self._places, self._distances)


def survey_png(patches: Sequence[Patch]) -> bytes:
    """Return a PNG of the files' expected errors, with their outlines and names, a key and a scale bar."""
    patches = patches or [Patch("no point took part", 0.0, np.zeros((1, 2)), np.array([1, 0.1]), np.zeros(0))]
    axes = [_Axis(patches, axis) for axis in range(2)]
    scale = _SIDE / max(axis.length for axis in axes)  # pixels in a metre
    left, bottom = _BORDER + (_SIDE - scale * axes[0].length) / 2, _HEAD + round(scale * axes[1].length)
    image = Image.new("RGB", (_SIDE + 2 * _BORDER, bottom + _KEY), _PAPER)
    draw, outlines = ImageDraw.Draw(image), []
    for patch in patches:
        low, high = patch.corners, patch.corners + patch.pixel[None]
        x0, x1 = (left + scale * axes[0](side[:, 0]) for side in (low, high))
        y0, y1 = (bottom - scale * axes[1](side[:, 1]) for side in (high, low))
        boxes, order = np.rint([x0, y0, x1, y1]).T.astype(int), np.argsort(patch.errors)  # the worst on top
        for box, colour in zip(boxes[order].tolist(), _colours(patch.errors[order]), strict=True):
            draw.rectangle(box, colour)
        outlines.append([*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist()])
    small, large = ImageFont.load_default(13), ImageFont.load_default(20)
    for patch, (x0, y0, x1, y1) in zip(patches, outlines, strict=True):
        if min(x1 - x0, y1 - y0) >= 6:  # smaller files would be all outline
            draw.rectangle((x0, y0, x1, y1), outline=_INK)
        if x1 - x0 >= 50 or len(patches) <= _FEW_FILES:
            _draw_name(draw, patch, (x0, y0, x1), len(patches) <= _FEW_FILES, small)
    draw.text((_BORDER, 18), "Where to look: the share of points that the model expects to be wrong", _INK, large)
    _draw_key(draw, bottom + 30, scale, any(axis.shortened for axis in axes), small)

    stream, maker = io.BytesIO(), PngInfo()
    maker.add_text("Title", "Expected errors, by pb-jax predict")
    image.save(stream, "png", pnginfo=maker, compress_level=1)
    return stream.getvalue()


def _draw_name(draw: ImageDraw.ImageDraw, patch: Patch, top: tuple[int, int, int], roomy: bool, font: _Font) -> None:
    """`top` is the left end, height and right end of the outline's upper edge."""
    (x0, y0, x1), share = top, f"{patch.share:.1%}"
    if roomy and x1 - x0 < 100:  # beside the file, on the side that has room, so as not to hide it
        text, place = f"{short(patch.name)}  {share}", (x1 + 4, y0) if x1 < 0.8 * _SIDE else (x0 - 4, y0)
    else:
        text, place = f"{short(patch.name, (x1 - x0) // 7)}\n{share}", (x0 + 4, y0 + 3)
    draw.text(place, text, _INK, font, "ra" if place[0] < x0 else "la", stroke_width=2, stroke_fill="white")


def _colours(errors: np.ndarray) -> list[tuple[int, ...]]:
    stops = np.linspace(0, _WORST, len(_RAMP))
    return list(zip(*(np.interp(errors, stops, channel).astype(int).tolist() for channel in _RAMP.T), strict=True))


def _draw_key(draw: ImageDraw.ImageDraw, top: int, scale: float, shortened: bool, font: _Font) -> None:
    width = 400
    for x, colour in enumerate(_colours(np.linspace(0, _WORST, width + 1)), _BORDER):
        draw.line((x, top, x, top + 18), colour)
    for share in np.linspace(0, _WORST, 5):
        text = f"{share:.0%}" + " or more" * bool(share == _WORST)
        draw.text((_BORDER + share / _WORST * width - 8, top + 24), text, _INK, font)
    metres, right = 10 ** np.floor(np.log10(0.3 * _SIDE / scale)), _BORDER + _SIDE
    draw.rectangle((right - metres * scale, top + 8, right, top + 12), _INK)
    draw.text((right, top + 24), f"{metres:,g} m", _INK, font, "ra")
    note = "Seen from above, with y pointing up. Each outline is a file." + " Wide gaps are shortened." * shortened
    draw.text((_BORDER, top + 52), note, _INK, font)
