"""The `pb-jax` command. Each subcommand parses its options, calls one function of `pb_jax` and prints the result."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence

import typer

from pb_jax.cli import checking, labelling, pictures, scoring, training
from pb_jax.errors import InputError

app = typer.Typer(
    help="Label every point of a 3D point cloud, with sharp object boundaries.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

# In the order of the help: the everyday job first, then the benchmarks' steps.
for _command in (
    training.demo,
    checking.inspect,
    training.train,
    scoring.evaluate,
    labelling.predict,
    pictures.view,
    pictures.report,
    training.prepare,
    scoring.pool,
    labelling.submit,
    checking.gradcheck,
):
    app.command()(_command)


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
