import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys

REPOSITORY = "https://example.invalid/OWNER/pb-jax"  # a placeholder: pb-jax has no public address yet
SHORT = os.environ.get("PB_JAX_SHORT") == "1"  # a token run, which only shows that every cell works

if importlib.util.find_spec("pb_jax") is None:
    if "example.invalid" in REPOSITORY:
        raise RuntimeError("pb-jax is not installed. Set REPOSITORY, above, to the git address of your copy.")
    # The kernel has imported NumPy already, and would crash if its files were replaced.
    packages = [f"numpy=={importlib.metadata.version('numpy')}"] if importlib.util.find_spec("numpy") else []
    # pb-jax may need a newer JAX, which works only with the GPU or TPU plug-in of the same release.
    plugins = {"jax_cuda12_plugin": "jax[cuda12]", "jax_cuda13_plugin": "jax[cuda13]", "libtpu": "jax[tpu]"}
    found = [package for module, package in plugins.items() if importlib.util.find_spec(module)]
    packages += found or (["jax[cuda12]"] if shutil.which("nvidia-smi") else [])
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *packages, f"pb-jax @ git+{REPOSITORY}"], check=True)
    importlib.invalidate_caches()
