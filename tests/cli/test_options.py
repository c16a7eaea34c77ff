"""The options that commands share."""

from importlib.metadata import version

import typer

from pb_jax import write_cloud
from pb_jax.cli import app
from tests.helpers import village


def test_version(command):
    assert command("--version") == (0, f"pb-jax {version('pb-jax')}\n", "")


def test_every_command_can_be_quiet_and_those_that_read_clouds_take_axes_and_units():
    for name, subcommand in typer.main.get_command(app).commands.items():
        options = {parameter.name for parameter in subcommand.params}
        assert "quiet" in options
        assert ({"columns", "up", "units"} <= options) == (
            name not in ("demo", "pool", "submit", "export", "gradcheck")
        )


def test_quiet_hides_status_lines_for_one_call(command, tmp_path):
    write_cloud(tmp_path / "a.ply", village(0, 300, 10.0))
    line = "view", tmp_path / "a.ply", "--out", tmp_path / "a.html"
    assert command(*line, "--quiet") == (0, "", "")
    assert "Wrote" in command(*line)[2]
