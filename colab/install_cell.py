import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

# @markdown The git address of your copy of pb-jax. Leave it empty to upload the wheel that `make wheel` builds.
REPOSITORY = ""  # @param {type:"string"}
SHORT = os.environ.get("PB_JAX_SHORT") == "1"  # a token run, which only shows that every cell works

if importlib.util.find_spec("pb_jax") is None:
    if not REPOSITORY and "google.colab" in sys.modules and not any(Path().glob("pb_jax-*.whl")):
        print("Choose the file dist/pb_jax-*.whl that `make wheel` built.")
        importlib.import_module("google.colab.files").upload()
    wheel = max(Path().glob("pb_jax-*.whl"), key=os.path.getmtime, default=None)
    if not (REPOSITORY or wheel):
        raise RuntimeError("pb-jax is not installed. Set REPOSITORY, above, or put its wheel beside this notebook.")
    source = f"pb-jax @ git+{REPOSITORY}" if REPOSITORY else str(wheel)
    # The kernel has imported NumPy already, and would crash if its files were replaced.
    packages = [f"numpy=={importlib.metadata.version('numpy')}"] if importlib.util.find_spec("numpy") else []
    # pb-jax may need a newer JAX, which works only with the GPU or TPU plug-in of the same release.
    plugins = {"jax_cuda12_plugin": "jax[cuda12]", "jax_cuda13_plugin": "jax[cuda13]", "libtpu": "jax[tpu]"}
    found = [package for module, package in plugins.items() if importlib.util.find_spec(module)]
    packages += found or (["jax[cuda12]"] if shutil.which("nvidia-smi") else [])
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *packages, source], check=True)
    importlib.invalidate_caches()
