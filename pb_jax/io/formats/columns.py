"""Names the columns of a table that may not declare them: a text file, or a NumPy array."""

from collections.abc import Sequence

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.cloud import COLOUR
from pb_jax.io.fields import AXES, NORMAL, canonical, canonical_names, require_one_label

SKIP = "_"
MOST_COLUMNS = 1024
SAMPLE_ROWS = 1000
_PTS = {4: ["intensity"], 7: ["intensity", *COLOUR]}  # Leica's layouts


class NotACloud(InputError):
    """A file that has the suffix of a cloud, but is plainly something else, such as a README.txt."""


def check_width(name: str, width: int, hint: str = "") -> None:
    """Refuse the file `name` if its `width`, in values a point, is beyond the limit."""
    if width > MOST_COLUMNS:
        raise InputError(f"{name}: {width} values a point are more than the limit of {MOST_COLUMNS}{hint}")


def ask_for_columns(name: str, cause: str, width: int) -> InputError:
    """Return an error that gives `cause` and shows how to name the file's `width` columns."""
    example = ",".join([*AXES, *[SKIP] * (width - 3)]) if width <= 12 else "x,y,z,_,..."
    return InputError(
        f"{name}: {cause}; name all {width} columns in order with --columns, as in --columns {example} "
        f"(others are intensity, red, green, blue and label, and {SKIP} skips one)"
    )


def as_given(name: str, columns: Sequence[str], width: int) -> dict[str, int]:
    """Check the user's list of column names, and return the column of each field."""
    if isinstance(columns, str):
        raise InputError(f"{name}: columns must be a list of names, not the string {columns!r}")
    if len(columns) != width:
        raise ask_for_columns(name, f"--columns has {len(columns)} names, but the file has {width} columns", width)
    used = [canonical(each) for each in columns if each.strip() not in ("", SKIP)]
    if twice := [each for each in used if used.count(each) > 1]:
        raise ask_for_columns(name, f"--columns names {twice[0]} twice", width)
    if missing := [axis for axis in AXES if axis not in used]:
        raise ask_for_columns(name, f"--columns has no {missing[0]}", width)
    return by_name(name, columns)


def by_name(name: str, stored: Sequence[str]) -> dict[str, int]:
    """Return the column of each field under its canonical name, leaving out the columns without a name."""
    used = {index: each for index, each in enumerate(stored) if each.strip() not in ("", SKIP)}
    require_one_label(name, used.values(), ", in the file or with --columns")
    return dict(zip(canonical_names(used.values()), used, strict=True))


@np.errstate(invalid="ignore", over="ignore")
def usual_names(sample: np.ndarray, pts: bool = False) -> list[str] | None:
    """Return the names of the columns of `sample`, [n, C], or None if convention leaves any doubt about them."""
    width, rest = sample.shape[1], sample[:, 3:].astype(np.float64)
    if width == 3:
        return list(AXES)
    # Whole numbers among the first three may be point numbers, or halves of numbers with decimal commas.
    whole = sample == np.round(sample)
    if whole[:, 0].all() and not pts:
        return None
    if pts and width in _PTS:
        return [*AXES, *_PTS[width]]
    if width == 6 and np.allclose(np.linalg.norm(rest, axis=1), 1, atol=0.01) and (np.abs(rest) <= 1).all():
        return [*AXES, *NORMAL]
    if width == 6 and whole[:, 3:].all() and rest.min() >= 0 and (rest.max(axis=0) > 31).all() and rest.max() < 2**16:
        return [*AXES, *COLOUR]  # echo counts and most class codes stay below 32
    return None
