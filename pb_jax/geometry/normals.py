"""Surface normals from each point's nearest neighbours."""

import numpy as np

from pb_jax.geometry.jit import inlined, kernel, over_slices

_FLAT = 0.5  # |n_z| above this: a surface that slopes less than 60°


def fit_planes(points: np.ndarray, table: np.ndarray, workers: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Fit a plane to the points that each row of `table` [N, K] lists.

    Returns its unit normal [N, 3], of arbitrary sign (see `orient_normals`), and the points' standard deviations
    [N, 2] off the plane and along its shorter axis.
    """
    points = np.ascontiguousarray(points, np.float64)
    normals, spreads = np.empty((len(table), 3), np.float32), np.empty((len(table), 2), np.float32)
    over_slices(lambda rows: _fit_planes(points, table[rows], normals[rows], spreads[rows]), len(table), workers)
    return normals, spreads


def orient_normals(normals: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Flip `normals` [N, 3] to point up or, on surfaces steeper than 60°, toward the crop's centre line x = y = 0.

    Turning or mirroring a crop about that axis keeps the rule true.
    """
    inward = -(normals[:, 0] * points[:, 0] + normals[:, 1] * points[:, 1])
    side = np.where(np.abs(normals[:, 2]) > _FLAT, normals[:, 2], inward)
    return np.where(side[:, None] < 0, -normals, normals)


@inlined
def _longer(a: tuple, b: tuple) -> tuple:
    return a if a[0] ** 2 + a[1] ** 2 + a[2] ** 2 >= b[0] ** 2 + b[1] ** 2 + b[2] ** 2 else b


@kernel
def _fit_planes(points: np.ndarray, table: np.ndarray, normals: np.ndarray, spreads: np.ndarray) -> None:
    for i in range(len(table)):
        origin = table[i, 0]
        n = sx = sy = sz = xx = xy = xz = yy = yz = zz = 0.0
        for slot in range(table.shape[1]):
            j = table[i, slot]
            if j < len(points):
                x = points[j, 0] - points[origin, 0]
                y = points[j, 1] - points[origin, 1]
                z = points[j, 2] - points[origin, 2]
                n, sx, sy, sz = n + 1, sx + x, sy + y, sz + z
                xx, xy, xz, yy, yz, zz = (xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z)
        xx, yy, zz = xx - sx * sx / n, yy - sy * sy / n, zz - sz * sz / n
        xy, xz, yz = xy - sx * sy / n, xz - sx * sz / n, yz - sy * sz / n

        # The least eigenvalue of the covariance, by the trigonometric solution of its cubic.
        mean = (xx + yy + zz) / 3
        xx, yy, zz = xx - mean, yy - mean, zz - mean
        spread = np.sqrt((xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
        least = middle = 0.0
        if spread > 0:
            determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
            angle = np.arccos(min(max(determinant / (2 * spread**3), -1.0), 1.0)) / 3
            least = 2 * spread * np.cos(angle + 2 * np.pi / 3)
            middle = 2 * spread * np.cos(angle - 2 * np.pi / 3)
            xx, yy, zz = xx - least, yy - least, zz - least
        spreads[i, 0], spreads[i, 1] = np.sqrt(max(mean + least, 0) / n), np.sqrt(max(mean + middle, 0) / n)

        # Its eigenvector is normal to every row of the shifted matrix; the longest cross product is safest.
        normal = _longer(
            _longer(
                (xy * yz - xz * yy, xz * xy - xx * yz, xx * yy - xy * xy),
                (xy * zz - xz * yz, xz * xz - xx * zz, xx * yz - xy * xz),
            ),
            (yy * zz - yz * yz, yz * xz - xy * zz, xy * yz - yy * xz),
        )
        length = np.sqrt(normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2)
        if length <= 1e-7 * mean * mean:  # one point or a line: no plane, so "up"
            normal, length = (0.0, 0.0, 1.0), 1.0
        normals[i, 0], normals[i, 1], normals[i, 2] = (normal[0] / length, normal[1] / length, normal[2] / length)
