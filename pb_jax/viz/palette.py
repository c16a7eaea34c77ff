"""Class colours that stay apart for colour-blind readers."""

import numpy as np

IGNORED = (0.82, 0.82, 0.82)  # points without a class

# Okabe and Ito's colours, without their black.
_FIRST = ("E69F00", "0072B2", "56B4E9", "D55E00", "009E73", "F0E442", "CC79A7")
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


def class_colours(count: int) -> np.ndarray:
    """sRGB colours [count, 3] in 0..1.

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
    """CIELAB values [4, N, 3] of sRGB colours [N, 3], for normal vision and each dichromacy."""
    linear = (colours**2.2 @ _VISION.transpose(0, 2, 1)).clip(0, 1)
    x, y, z = np.moveaxis(np.cbrt(np.maximum(linear @ _XYZ.T, 0.008)), -1, 0)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=-1)
