"""The `pb-jax` command: a thin layer over the Python API."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence

from pb_jax.cli import pictures as pictures  # adds its commands to the app
from pb_jax.cli.commands import app
from pb_jax.errors import InputError


def main(arguments: Sequence[str] | None = None) -> None:
    # Importing and tracing make millions of objects that stay. Scanning them again and again, and once more on
    # the way out, would be a fifth of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pb_jax").setLevel(logging.INFO)
    try:
        app(arguments, prog_name="pb-jax")
    except (InputError, OSError, FloatingPointError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
