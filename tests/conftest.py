import os
import tempfile
from pathlib import Path

import pytest

os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_configure(config):
    """Keeps the suite out of the user's own cache."""
    cache = tempfile.TemporaryDirectory(prefix="pb-jax-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ["PB_JAX_CACHE"] = cache.name


@pytest.fixture(scope="session")
def real_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real sample tiles are not beside this checkout")
    return SHARED_DATA
