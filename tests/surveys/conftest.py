import shutil

import pytest

import pb_jax
from tests.helpers import ROOT


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A small model of ground (2), buildings (6) and vegetation (5, 3)."""
    return pb_jax.load(shutil.copytree(ROOT / "tests/stored/0.1.0/run", tmp_path_factory.mktemp("model") / "run"))
