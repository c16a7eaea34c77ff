"""Result files: reading them, and writing them."""

import json

import numpy as np
import pytest

import pb_jax
from pb_jax.evaluation import tally

COUNTS = {"confusion": np.eye(2, dtype=int), "near": np.ones((2, 2, 2, 2), int)}
RESULT = tally.report(COUNTS, "ab", 0.1, False) | {"protocol": {"split": ["one"], "votes": 1, "step": 5, "seed": 0}}


@pytest.mark.parametrize("text", ["{", "[]", json.dumps({k: v for k, v in RESULT.items() if k != "counts"})])
def test_a_file_that_is_no_whole_result_is_named(command, tmp_path, text):
    (path := tmp_path / "fold.json").write_text(text)
    assert command("pool", path) == (1, "", f"error: {path}: not a result of pb-jax evaluate\n")


def test_the_function_refuses_what_it_cannot_pool():
    for results, cause in (([], "no results"), ([RESULT, {"miou": 50}], "result 2: not a result")):
        with pytest.raises(pb_jax.InputError, match=cause):
            pb_jax.pool(results)


def test_scores_are_printed_even_if_their_file_cannot_be_written(command, tmp_path):
    (path := tmp_path / "fold.json").write_text(json.dumps(RESULT))
    status, output, messages = command("pool", path, "--json", "--out", path / "all.json")
    assert status == 1 and json.loads(output)["miou"] == 100 and "fold.json" in messages
