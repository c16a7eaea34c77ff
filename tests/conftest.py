import os
import tempfile
from pathlib import Path

import jaxtyping
import pytest

os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")

# In these modules, every call is checked against its annotations, shapes included.
SHAPE_CHECKED = ["pb_jax.ops", "pb_jax.evaluation.metrics", "pb_jax.models", "pb_jax.training.losses"]
jaxtyping.install_import_hook(SHAPE_CHECKED, "beartype.beartype")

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


@pytest.fixture
def command(capsys):
    """Runs `pb-jax` in this process, and gives its exit status, output and messages."""
    from pb_jax.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def quick_compile():
    """For modules that compile much and run little: it halves the compiler's time, and triples a step's."""
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(autouse=True)
def _free_compiled_programs(request):
    """Each slow test compiles a network of its own, and XLA has crashed in a process that held some fifty."""
    yield
    if request.node.get_closest_marker("slow"):
        import jax

        jax.clear_caches()
