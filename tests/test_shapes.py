import doctest
import inspect
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import TypeCheckError

from pb_jax import ops
from pb_jax.evaluation import metrics

PUBLIC = [getattr(ops, name) for name in ops.__all__] + [
    function
    for name, function in inspect.getmembers(metrics, inspect.isfunction)
    if function.__module__ == metrics.__name__ and not name.startswith("_")
]


@pytest.mark.parametrize("xp", [np, jnp])
def test_a_wrong_shape_or_type_is_caught(xp):
    values, table = xp.ones((4, 2)), xp.zeros((5, 3), int)
    assert ops.weighted_sum(values, table, xp.ones((5, 3))).shape == (5, 2)
    with pytest.raises(TypeCheckError, match="weights"):
        ops.weighted_sum(values, table, xp.ones((1, 3)))  # would broadcast
    with pytest.raises(TypeCheckError, match="table"):
        ops.max_pool(values, xp.zeros((5, 3)))
    with pytest.raises(TypeCheckError, match="predicted"):
        metrics.confusion_matrix(table[:, 0], table[:, :1], 2)


def test_outside_the_tests_nothing_is_checked_and_metrics_need_no_jax():
    code = (
        "import sys; from pb_jax.evaluation import metrics;"
        "print(hasattr(metrics.ratio, '__wrapped__'), {'jax', 'beartype'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False set()\n"


@pytest.mark.parametrize("function", PUBLIC, ids=lambda function: function.__name__)
def test_the_docstring_names_each_argument_and_its_example_runs(function, quick_compile):
    text = inspect.getdoc(function)
    assert all(f"{name}: " in text for name in inspect.signature(function).parameters) and "Returns:" in text
    names = {"np": np, "ops": ops, "metrics": metrics}
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, names, function.__name__, None, 0))
    assert result.attempted and not result.failed
