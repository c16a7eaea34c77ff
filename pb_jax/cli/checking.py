"""The commands that examine data or a model, and write nothing."""

import json
from typing import Annotated, Any

from typer import Argument, Exit

import pb_jax
from pb_jax.cli import printing
from pb_jax.cli.options import AsJson, Changes, Config, Network, parsed_changes


def inspect(
    # Not a Path, which would drop the ./ that tells a folder called airborne from the model.
    path: Annotated[
        str, Argument(help="A cloud, a folder of clouds, a prepared folder, a run, a model file, airborne or a config.")
    ],
    changes: Changes = None,
    as_json: AsJson = False,
    **keywords: Any,
) -> None:
    """Describe clouds and propose settings, or show a model's settings and size."""
    found = pb_jax.inspect(path, parsed_changes(changes), **keywords)
    print(json.dumps(found) if as_json else printing.tree(found))


def gradcheck(config: Config = None, changes: Changes = None, backbone: Network = None) -> None:
    """Check the gradients of every op, loss and layer against finite differences."""
    report = pb_jax.check_model(config, parsed_changes(changes), backbone=backbone)
    print(printing.gradients(report))
    raise Exit(0 if report.passed else 1)
