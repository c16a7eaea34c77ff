import jax
import pytest

import pb_jax
from tests.api.job import train
from tests.helpers import village


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("job")
    for seed, name in enumerate(["train/a.LAZ", "train/more/b.ply", "val.laz"]):
        pb_jax.write_cloud(home / name, village(seed))
    compiled = []

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            compiled.append(fun_name)

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listen)
    train(home, home / "run")
    jax.monitoring.unregister_event_duration_listener(listen)
    (home / "compiled").write_text(" ".join(compiled))
    return home
