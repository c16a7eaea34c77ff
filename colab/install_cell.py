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
    extras = "[cuda]" if shutil.which("nvidia-smi") else ""
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", f"pb-jax{extras} @ git+{REPOSITORY}"], check=True)
    importlib.invalidate_caches()
