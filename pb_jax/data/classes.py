"""Writes classes in the form that the setting `data.classes` takes."""

from collections.abc import Iterable, Mapping

import numpy as np


def class_entries(table: Mapping[str, Iterable[int] | int]) -> tuple[str, ...]:
    """Turn a mapping from class names to codes into entries for `data.classes`.

    Example:
        >>> class_entries({"ground": 2, "vegetation": [5, 3, 4]})
        ('ground=2', 'vegetation=5,3,4')
    """
    return tuple(f"{name}={','.join(map(str, np.atleast_1d(np.array(own))))}" for name, own in table.items())
