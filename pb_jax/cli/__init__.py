"""The `pb-jax` command. Each subcommand parses its options, calls one function of `pb_jax` and prints the result."""

import atexit
import gc
import importlib.metadata
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from pb_jax.cli import checking, labelling, pictures, scoring, training
from pb_jax.cli.options import common, distributed, reading, timed, with_options
from pb_jax.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

# In the order of the help: the everyday job first, then the benchmarks' steps.
for _command in (
    with_options(training.demo, common),
    with_options(checking.inspect, common, reading),
    with_options(training.train, timed, common, reading, distributed),
    with_options(scoring.evaluate, common, reading),
    with_options(labelling.predict, common, reading, distributed),
    with_options(pictures.view, common, reading),
    with_options(pictures.report, common, reading),
    with_options(training.export, common),
    with_options(training.prepare, common, reading, distributed),
    with_options(scoring.pool, common),
    with_options(labelling.submit, common),
    with_options(checking.gradcheck, common),
):
    app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pb-jax {importlib.metadata.version('pb-jax')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the release.")] = False,
) -> None:
    """Label every point of a 3D point cloud, with sharp object boundaries."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with `arguments`, or else those of the process, and exit."""
    # Importing and tracing make millions of objects that stay. Scanning them again and again, and once more on
    # the way out, would be a fifth of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="pb-jax")
    except (InputError, OSError, FloatingPointError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
