"""The settings, functions and configs that the manual names are those that exist."""

import ast
import inspect
import pkgutil
import re

import pb_jax
from docs import generate
from pb_jax.config import Draft, Settings, defaults
from pb_jax.config.files import from_config, parse_assignments
from pb_jax.config.settings import flattened
from tests.docs import manual
from tests.helpers import ROOT

NAMES = set(flattened(pb_jax.default_config().to_dict()))


def spans(pattern, pages=manual.PAGES):
    return [match for span in manual.code("inline", pages) if (match := re.fullmatch(pattern, span.text))]


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in generate.current_pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `make docs`"


def test_every_setting_has_a_description():
    page = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `([a-z]+\.\w+)` \| [^|]+ \| \S.*\. \|$", page, re.MULTILINE)) == NAMES


def test_every_setting_that_a_page_names_exists_and_takes_its_value():
    setting = rf"(?:{'|'.join(Settings.model_fields)})\.\w+"
    assert {match[0] for match in spans(setting)} <= NAMES
    lines = [span.words for span in manual.code("inline") if re.match(f"(--set )?{setting}=", span.text)]
    assert lines
    for changes in (parse_assignments(word for word in words if word != "--set") for words in lines):
        assert changes.keys() <= Draft.of(changes).flat().keys()  # raises if a value is out of range


def test_every_export_is_documented():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    in_code = set(re.findall(r"(?:`(?:pb_jax\.)?|pb_jax\.)(\w+)", page))  # "load" and "view" are in any page's prose
    assert [name for name in pb_jax.__all__ if not (hasattr(pb_jax, name) and name in in_code)] == []


def test_every_dotted_name_can_be_imported():
    names = {match[1] for match in spans(r"(pb_jax(?:\.\w+)+)(\(.*\))?")}
    assert names and all(map(pkgutil.resolve_name, names))


def test_the_examples_of_the_api_fit_the_real_signatures():
    nodes = (node for block in manual.code("python", ["docs/api.md"]) for node in ast.walk(ast.parse(block.text)))
    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("pb_jax.")]
    assert len(calls) > 20
    for call in calls:
        signature = inspect.signature(pkgutil.resolve_name(ast.unparse(call.func)))
        signature.bind(*call.args, **{one.arg: None for one in call.keywords})  # raises if they do not fit


def test_every_documented_row_is_a_distinct_valid_config(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from paper_rows import config, documented_rows

    assert (
        len(
            {repr(from_config(pb_jax.load_config(config(name))).updated(row).flat()) for name, row in documented_rows()}
        )
        == 16
    )


def test_the_pages_on_reproducing_name_every_config_and_no_other():
    pages = ["docs/reproducing.md", "docs/reproducing-retro-fpn.md"]
    named = {match[0] for match in spans(r"(s3dis|sensaturban|scannet|semantickitti)_\w+", pages)}
    assert named == {path.stem for path in ROOT.glob("configs/*.py")} - {"airborne"}


def test_the_papers_settings_do_not_follow_the_defaults(monkeypatch):
    before = pb_jax.paper_config().to_dict()
    monkeypatch.setitem(defaults.DEFAULTS, "model.backbone", "pointnet2")
    monkeypatch.setitem(defaults.DEFAULTS, "optimizer.clip", 1.0)
    assert pb_jax.default_config().optimizer.clip == 1 and pb_jax.paper_config().to_dict() == before
    assert from_config(pb_jax.paper_config()).flat()["model.backbone"] == "kpconv"
