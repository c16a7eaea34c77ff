"""Class colours that stay apart for colour-blind readers."""

from collections.abc import Sequence

import numpy as np

IGNORED = (0.82, 0.82, 0.82)  # points without a class

# Okabe and Ito's colours, without their black. Their order is fixed, so that old and new pictures can be compared.
_FIRST = ("56B4E9", "CC79A7", "E69F00", "F0E442", "D55E00", "009E73", "0072B2")
_OWN_COLOURS = 20
# Linear RGB as seen with normal vision, protanopia, deuteranopia and tritanopia (Machado et al., 2009).
_VISION = np.array(
    [
        np.eye(3),
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
        [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    ]
)
# Linear RGB to CIE XYZ, relative to white.
_XYZ = np.array([[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]])


def class_colours(codes: Sequence[int]) -> np.ndarray:
    """Return the sRGB colour [len(codes), 3] in 0..1 of each of the distinct class codes.

    A colour follows the code and not the class's number, since a labelled file knows only codes. Codes below 20
    always have the same one. A higher code has that of its remainder by 20, or the next that is free.
    """
    count = max(_OWN_COLOURS, len(codes))
    slots = {code: code for code in codes if 0 <= code < _OWN_COLOURS}
    for code in sorted(set(codes) - set(slots)):
        slot, taken = code % _OWN_COLOURS, set(slots.values())
        while slot in taken:
            slot = (slot + 1) % count
        slots[code] = slot
    return distinct_colours(count)[[slots[code] for code in codes]]


def distinct_colours(count: int) -> np.ndarray:
    """Return `count` sRGB colours [count, 3] in 0..1 that are easy to tell apart.

    After the first seven, each is the colour farthest from all before it, for the kind of vision that
    tells it apart worst. The gaps shrink as the count grows.
    """
    colours = [np.array(list(bytes.fromhex(code))) / 255 for code in _FIRST]
    steps = max(9, int(np.cbrt(count)) + 2)
    candidates = 0.1 + 0.8 * np.indices((steps,) * 3).reshape(3, -1).T / (steps - 1)  # [M, 3]
    seen = appearance(candidates)

    def gaps(taken: np.ndarray) -> np.ndarray:  # [K, 3] -> [M]
        return np.linalg.norm(seen[:, :, None] - appearance(taken)[:, None], axis=-1).min(axis=(0, 2))

    gap = gaps(np.array([*colours, IGNORED, (1, 1, 1), (0, 0, 0)]))
    while len(colours) < count:
        colours.append(candidates[gap.argmax()])
        gap = np.minimum(gap, gaps(colours[-1][None]))
    return np.array(colours)[:count]


def appearance(colours: np.ndarray) -> np.ndarray:
    """Return the CIELAB values [4, N, 3] of sRGB colours [N, 3], for normal vision and each dichromacy."""
    linear = (colours**2.2 @ _VISION.transpose(0, 2, 1)).clip(0, 1)
    x, y, z = np.moveaxis(np.cbrt(np.maximum(linear @ _XYZ.T, 0.008)), -1, 0)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=-1)


def run_colours(count: int) -> np.ndarray:
    """Return sRGB colours [count, 3] for the runs of a report. The first are none of the common classes' colours."""
    first = np.array([(0.2, 0.13, 0.53), (0.84, 0.37, 0.0), (0.6, 0.6, 0.6), (0.53, 0.8, 0.93), (0.93, 0.87, 0.4)])
    return np.vstack([first, distinct_colours(count + len(_FIRST))[len(_FIRST) :]])[:count]
