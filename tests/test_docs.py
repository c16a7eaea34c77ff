import re

import jax
import numpy as np

import pb_jax
from pb_jax.config import Settings, from_config
from tests.helpers import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_the_foreign_encoder_example_runs_and_its_gradients_are_right():
    (code,) = [
        block for block in re.findall(r"```python\n(.*?)```", page("api.md"), re.DOTALL) if "class Mine" in block
    ]
    assert len([line for line in code.splitlines() if line]) <= 30
    example = {"__name__": __name__}
    with jax.numpy_rank_promotion("allow"):
        exec(code, example)
        assert all(np.abs(leaf).sum() > 0 for leaf in jax.tree.leaves(example["gradients"]))
        example["batch"] = example["batch"]._replace(features=example["points"].astype(np.float64))
        assert all(check.passed for check in pb_jax.check_gradients(example["loss"], example["variables"]["params"]))


def test_every_setting_and_every_export_is_documented():
    assert set(re.findall(r"`([a-z]+\.\w+)`", page("settings.md"))) == set(Settings().flat())
    assert [name for name in pb_jax.__all__ if not (getattr(pb_jax, name) and name in page("api.md"))] == []


def test_every_documented_row_is_a_distinct_valid_config(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from paper_rows import config, documented_rows

    assert len({from_config(pb_jax.load_config(config(name))).updated(row) for name, row in documented_rows()}) == 16
