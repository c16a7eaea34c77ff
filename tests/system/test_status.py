import io
import logging
import sys

import pytest
from rich.console import Console

from pb_jax.system import status


@pytest.fixture(autouse=True)
def restored_logging():
    root = logging.getLogger()
    level, handlers = root.level, root.handlers[:]
    yield
    root.setLevel(level)
    root.handlers[:] = handlers
    status.set_quiet(False)


def speak():
    status.say("100% of [bold]a.las")
    status.warn("odd")
    logging.getLogger("pb_jax.io").error("bad")


def test_quiet_keeps_only_warnings_and_errors(capsys):
    speak()
    assert capsys.readouterr() == ("", "100% of [bold]a.las\nwarning: odd\nerror: bad\n")
    status.set_quiet(True)
    speak()
    assert capsys.readouterr().err == "warning: odd\nerror: bad\n"


@pytest.mark.parametrize("quiet", [False, True])
def test_quiet_hides_progress_bars(monkeypatch, quiet):
    monkeypatch.setattr(status, "console", Console(file=io.StringIO(), force_terminal=True))
    status.set_quiet(quiet)
    assert list(status.tracked("Reading", "ab", 2)) == ["a", "b"]
    assert (status.console.file.getvalue() == "") == quiet


@pytest.mark.parametrize(
    ("level", "printed"),
    [
        (logging.INFO, "> 100% of [bold]a.las\n> odd\n> bad\n> other\n"),
        (logging.WARNING, "100% of [bold]a.las\nwarning: odd\nerror: bad\n> other\n"),
    ],
)
def test_a_programs_own_logging_doubles_no_line_and_misses_none(capsys, level, printed):
    file = io.StringIO()
    logging.getLogger().handlers.clear()
    handlers = [logging.StreamHandler(sys.stderr), logging.StreamHandler(file)]
    logging.basicConfig(level=level, format="> %(message)s", handlers=handlers)
    speak()
    logging.getLogger("elsewhere").warning("other")
    assert capsys.readouterr().err == printed
    assert file.getvalue() == "> 100% of [bold]a.las\n> odd\n> bad\n> other\n"
