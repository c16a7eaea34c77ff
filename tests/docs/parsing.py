"""Gives a command to the parser of its own program, and stops the program before it does anything."""

import argparse
import runpy
import sys
from typing import Any, NamedTuple
from unittest import mock

from typer.core import TyperCommand

from pb_jax.cli import main
from tests.helpers import ROOT

_PARSERS = ("typer.run(", ".parse_args()", "from pb_jax.cli import main")


class Parsed(NamedTuple):
    values: dict[str, Any]  # by the name of the parameter
    options: set[str]  # all that the command has


class _Stop(Exception):
    pass


def options_of(command):
    return {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}


def parse(words, *, whole=True):
    """For `pb-jax ...` or `python SCRIPT ...`. Unless it is `whole`, required arguments may be missing."""
    parse_typer, parse_argparse = TyperCommand.parse_args, argparse.ArgumentParser.parse_args

    def in_typer(command, context, arguments):
        for parameter in command.params:
            parameter.required &= whole
        parse_typer(command, context, arguments)
        raise _Stop(Parsed(context.params, options_of(command)))

    def in_argparse(parser):
        parser.allow_abbrev = False
        raise _Stop(Parsed(vars(parse_argparse(parser)), set(parser._option_string_actions)))

    with (
        mock.patch.object(TyperCommand, "parse_args", in_typer),
        mock.patch.object(argparse.ArgumentParser, "parse_args", in_argparse),
    ):
        try:
            main(words[1:]) if words[0] == "pb-jax" else _start(ROOT / words[1], words[2:])
        except _Stop as stop:
            return stop.args[0]
        except SystemExit as stop:
            if "--help" in words and not stop.code:
                return Parsed({}, set())
    raise AssertionError(f"refused by its parser: {' '.join(words)}")


def _start(script, arguments):
    source = script.read_text(encoding="utf-8")
    assert any(call in source for call in _PARSERS), f"{script} has no parser to stop it at"
    with (
        mock.patch.object(sys, "argv", [str(script), *arguments]),
        mock.patch.object(sys, "path", [str(script.parent), *sys.path]),
    ):
        runpy.run_path(str(script), run_name="__main__")
