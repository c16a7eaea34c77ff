"""Every command in the manual and at the top of a config is one that its program accepts."""

import configparser
import re
import shutil
import subprocess

import pytest
import typer

from pb_jax import InputError, read_cloud, write_cloud
from pb_jax.api.planning.run_plan import plan_run
from pb_jax.api.planning.settling import class_table
from pb_jax.cli import app
from pb_jax.config.files import parse_assignments
from pb_jax.datasets import DATASETS
from pb_jax.models.experiment import NO_CUSTOM
from tests.docs import manual
from tests.docs.parsing import options_of, parse
from tests.helpers import BACKBONES, ROOT, village

IN_CONFIGS = [
    manual.Code(f"configs/{path.name}", "sh", line)
    for path in sorted(ROOT.glob("configs/*.py"))
    for line in re.findall(r"^(?:pb-jax|python) .*", path.read_text(encoding="utf-8"), re.MULTILINE)
]
SUBCOMMANDS = typer.main.get_command(app).commands


def of(program):
    return [one for one in manual.commands() + IN_CONFIGS if one.words[0] == program]


@pytest.fixture(autouse=True)
def placeholders(tmp_path, monkeypatch):
    """The folders that a script's parser looks for."""
    monkeypatch.chdir(tmp_path)
    for name in ("CHECKOUT", "FOLDER", "TILE"):
        (tmp_path / name).mkdir()


def check_values(values):
    """What a parser takes as any text. Capitals stand for the reader's own value."""
    config = values.get("config")
    config = None if config is None or str(config).isupper() else ROOT / config
    changes = parse_assignments(change for change in values.get("changes") or () if change != "KEY=VALUE")
    class_table(values.get("classes"))
    settings = plan_run(config, changes, NO_CUSTOM).draft.flat()  # refuses what is unknown, out of range or unread
    assert all(settings[name] is not None for name, value in changes.items() if value is not None)
    assert values.get("backbone") in (None, "NAME", "package.module:Name", *BACKBONES) and values.get("dataset") in (
        None,
        *DATASETS,
    )


def test_no_block_and_no_program_is_of_a_kind_that_goes_unchecked():
    assert {one.language for one in manual.code()} == {"inline", "sh", "python", "text"}
    programs = {"pb-jax", "python", "make", "pip", "pytest", "tensorboard", "pdal"}
    assert {one.words[0] for one in manual.commands()} == programs
    assert set(manual.SUBCOMMANDS.split("|")) == set(SUBCOMMANDS)


@pytest.mark.parametrize("line", of("pb-jax"), ids=str)
def test_a_command_is_accepted(line):
    check_values(parse(line.words, whole=line.language == "sh").values)


@pytest.mark.parametrize("line", of("python"), ids=str)
def test_a_script_exists_and_accepts_its_arguments(line):
    _, script, *arguments = line.words
    if script == "-m":
        script = arguments.pop(0).replace(".", "/") + ".py"
    assert (ROOT / script).is_file()
    if arguments:
        check_values(parse(["python", script, *arguments]).values)


@pytest.mark.parametrize(
    "text",
    [
        "pb-jax label run tile.laz",
        "pb-jax train tiles",
        "pb-jax train tiles --out run --epochs 2",
        "pb-jax train tiles --out run --steps many",
        "pb-jax train tiles --out run --set model.breadth=2",
        "pb-jax train tiles --out run --set model.width=-1",
        "pb-jax train tiles --out run --class ground",
        "python data_prep/s3dis.py DOWNLOAD --out prepared --config configs/gone.py",
        "python benchmarks/survey.py scale RUN IGN --shuffle",
    ],
)
def test_a_stale_command_would_be_noticed(text):
    with pytest.raises((AssertionError, InputError)):
        check_values(parse(text.split()).values)


@pytest.mark.parametrize("page", manual.PAGES)
def test_an_option_named_alone_belongs_to_the_command_or_to_a_script_of_its_page(page):
    spans = [span for span in manual.code("inline", [page]) if span.text.startswith("--")]
    named = {word.partition("=")[0] for span in spans for word in span.words if word.startswith("--")}
    named -= {"--help"}.union(*map(options_of, SUBCOMMANDS.values()))
    for line in of("python"):
        if named and line.page == page and len(line.words) > 2 and line.words[1] != "-m":
            named -= parse(line.words).options
    assert not named


@pytest.mark.skipif(not shutil.which("pdal"), reason="PDAL is not installed")
def test_pdal_makes_a_raster_and_copc_of_a_labelled_tile(tmp_path):
    write_cloud("labelled/tile.laz", cloud := village())
    for line in of("pdal"):
        subprocess.run(line.words, check=True)
    assert (tmp_path / "terrain.tif").read_bytes().startswith(b"II*")
    assert sorted(read_cloud("tile.copc.laz").fields["label"]) == sorted(cloud.fields["label"])


def test_make_targets_extras_and_test_folders_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {target for line in of("make") for target in line.words[1:]} <= set(targets)
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    extras = [names for one in manual.code() for names in re.findall(r"[\"']\.\[(.+?)\]", one.text)]
    assert extras and set(",".join(extras).split(",")) <= set(setup["options.extras_require"])
    assert all((ROOT / line.words[-1]).exists() for line in of("pytest"))
