"""Runs the user's commands and every Python block as written, on tiny files with the names that the manual uses."""

import ast
import contextlib
import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import pb_jax
from pb_jax import PointCloud, read_cloud
from pb_jax.api.planning.settling import class_table
from pb_jax.cli import main
from pb_jax.scenes.store import Prepared
from pb_jax.training import loop
from pb_jax.training.step import loss_names, train_step
from tests.docs import manual
from tests.docs.parsing import parse
from tests.helpers import TINY, village

PAGES = ["README.md"] + [
    f"docs/{name}.md" for name in ("your-data", "surveys", "training", "pictures", "settings", "stored-data")
]
# Inline code without data, such as `pb-jax view` or `pb-jax demo --real`, only names a command or an option.
COMMANDS = {
    tuple(line.words[1:]): line
    for line in manual.commands(PAGES)
    if line.language == "sh" or re.match(r"pb-jax \w+ \w", line.text)
    if line.words[0] == "pb-jax"
}
FIRST_TRAINING = next(words for words in COMMANDS if words[0] == "train")
STEPS, POINTS, SIDE = 3, 1500, 15.0
SNIPPETS = []


def tile(seed, rare, east=0.0):
    """A village in which each of the `rare` codes has 20 points."""
    cloud = village(seed, POINTS, SIDE)
    cloud.fields["label"][: 20 * len(rare)] = np.repeat(rare, 20)
    return PointCloud(cloud.xyz + np.array([east, 0, 0]), cloud.fields)


def standing_still(state, parcels, moments, experiment, turn):
    """Traces the step, which shows that its parts fit, and neither compiles nor runs it."""
    batch = parcels[0]._replace(buffers=jax.device_get(parcels[0].buffers)).unpacked()
    train_step.eval_shape(state, batch, moments[0], experiment, turn)
    return state, np.zeros((1, len(loss_names(experiment))))


@pytest.fixture(scope="module")
def home(tmp_path_factory, quick_compile):
    """The reader's files and runs. While it lives, every training is of a tiny network and a few steps."""
    home, train = tmp_path_factory.mktemp("manual"), pb_jax.train

    def short(*arguments, overrides=None, **options):
        network = {} if options.get("init_from") else TINY
        changes = network | {"train.steps": STEPS, "train.validations": 1} | (overrides or {})
        return train(*arguments, overrides=changes, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pb_jax, "train", short)
        with contextlib.chdir(home):
            for seed, name in enumerate(["tiles/train/a.laz", "tiles/val/b.laz", "tile.laz", "DATA/c.laz"]):
                pb_jax.write_cloud(name, tile(seed, [1, 64]))
            pb_jax.write_cloud("my_tiles/d.laz", tile(4, [1, 14]))
            pb_jax.write_cloud("survey/west.laz", tile(5, [7, 18]))
            pb_jax.write_cloud("survey/more/east.laz", tile(6, [7, 18], east=SIDE))
            Path("scan.txt").write_text("1 0.5 1.5 2.5 2\n2 3.5 4.5 5.5 6\n")
            with pytest.raises(SystemExit, match=r"^0$"):
                main(list(FIRST_TRAINING))
            # The first stands in for the shipped model, which would have to be compiled too.
            for name in ("airborne", "runs/guided", "runs/baseline", "RUN"):
                shutil.copytree("runs/mine", name)
        # A run with other classes would compile a step of its own. It does all else, but its weights stand still.
        patch.setattr(loop, "run_steps", standing_still)
        yield home


@pytest.fixture
def folder(home, tmp_path, monkeypatch):
    """Works in a copy of `home`."""
    monkeypatch.chdir(shutil.copytree(home, tmp_path / "home"))


def layers(page):
    (text,) = re.findall(r'type="application/json">(.*?)</script>', page.decode())
    return {layer["title"] for layer in json.loads(text)["layers"]}


def check_train(output, out, classes, val, init_from, **_):
    run = pb_jax.load(out)
    assert run.step == STEPS
    if classes or init_from:
        assert run.classes == (class_table(classes) or pb_jax.load(init_from).classes)
    assert run.settings.model.width == TINY["model.width"]
    assert ("val_miou" in Path(out, "metrics.jsonl").read_text()) == bool(val)
    if init_from:
        assert json.loads(Path(out, "run.json").read_text())["origin"]["given"] == str(init_from)


def check_evaluate(output, run, radius, out, **_):
    logged = json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[-1])
    assert "mIoU" in output and f"{logged['val_miou']:.1f}" in output
    assert all(name in output for name in pb_jax.load(run).classes.names)
    if out:
        assert json.loads(Path(out).read_text())["boundary"]["radius"] == radius


def check_predict(output, run, data, out, keep_codes, **_):
    (source,), kept = map(Path, data), [int(code) for code in re.findall(r"\d+", keep_codes or "")]
    classes = pb_jax.load(run).classes
    written, replaced = set(classes.written_codes), {0, 1, 12}.union(*classes.codes) - set(kept)
    for path in list(source.rglob("*.laz")) or [source]:
        before, after = read_cloud(path), read_cloud(Path(out) / path.relative_to(source))
        np.testing.assert_array_equal(before.xyz, after.xyz)
        keep = ~np.isin(before.fields["label"], list(replaced))
        assert set(after.fields["label"][~keep]) <= written
        np.testing.assert_array_equal(before.fields["label"][keep], after.fields["label"][keep])


def check_inspect(output, path, **_):
    of_run = Path(path, "run.json").exists()
    assert all(word in output for word in (["parameters", "edgemax"] if of_run else ["intensity", "spacing", "grid"]))


def check_prepare(output, out, batches, **_):
    assert pb_jax.inspect(out)["points"] == POINTS
    assert Path(out, "batches/batches.json").exists() == bool(batches)


def check_export(output, run, out, **_):
    jax.tree.map(np.testing.assert_array_equal, pb_jax.load(out).variables, pb_jax.load(run).variables)


def check_view(output, out, run, truth, field, **_):
    expected = {"Truth", "Prediction", "Errors"} if run or truth or field else {"Classes"}
    of_model = {"Confidence", "Boundary", "Direction"} if run else set()
    assert layers(Path(out).read_bytes()) == {"Height"} | expected | of_model


def check_report(output, runs, out, **_):
    page = Path(out).read_text(encoding="utf-8")
    assert all(Path(run).name in page for run in runs) and "raw points of" in page


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: str(COMMANDS[words]))
def test_a_command_does_what_its_page_says(words, folder, command):
    check, values = globals()[f"check_{words[0]}"], parse(["pb-jax", *words]).values
    if str(values.get("cloud")) == "labelled.laz":
        pb_jax.predict_files("runs/mine", "tile.laz", "labelled.laz", field=values["field"])
    status, output, messages = command(*words)
    assert status == 0, messages
    assert ("This run finished" in messages) == (words == FIRST_TRAINING)
    check(output, **values)


def snippet(page, marker, language="python"):
    """Gives a test, as `code`, the snippet of `page` that holds `marker`."""
    found = [one for one in manual.code(language, [f"docs/{page}"]) if marker in one.text]
    SNIPPETS.extend(found)
    return pytest.mark.parametrize("code", [one.text for one in found] or [None], ids=lambda _: page)


def execute(code, **names):
    """The names that `code` leaves. Under "shown" is the value of each line that is an expression."""
    names |= {"__name__": __name__, "shown": []}
    for statement in ast.parse(code).body:
        if isinstance(statement, ast.Expr):
            names["shown"].append(eval(ast.unparse(statement), names))
        else:
            exec(ast.unparse(statement), names)
    return names


def test_every_python_block_has_a_test():
    written = [block for block in manual.code("python") if block.page != "docs/api.md"]  # which repeats docstrings
    assert [str(block) for block in written if block not in SNIPPETS] == []


@snippet("python.md", "pb_jax.read_cloud(")
def test_training_scoring_and_predicting(code, folder, capsys):
    shutil.rmtree("runs/mine")
    names = execute(code)
    logged = json.loads(Path("runs/mine/metrics.jsonl").read_text().splitlines()[-1])
    assert names["run"].step == STEPS and float(capsys.readouterr().out) == pytest.approx(logged["val_miou"])
    assert set(names["labels"]) <= {2, 6} and names["direction"].shape == (POINTS, 3)
    assert names["labels"].shape == names["confidence"].shape == names["boundary"].shape == (POINTS,)


@snippet("python.md", "probabilities=True")
def test_probabilities_and_features(code, folder):
    names = execute(code, pb_jax=pb_jax)
    assert names["found"].probabilities.shape == (POINTS, 4) and len(names["found"].features) == POINTS
    np.testing.assert_array_equal(names["doubtful"], names["found"].confidence < 0.6)


def own_backbone():
    """The names that the manual's encoder and loss define, without the lines that train it."""
    (block,) = (one.text for one in manual.code("python", ["docs/own-network.md"]) if "def small_logits" in one.text)
    return execute(block.partition("run = ")[0])


@snippet("own-network.md", "def small_logits")
def test_an_own_encoder_is_trained_scored_and_labels(code, folder):
    assert len([line for line in code.splitlines() if line]) < 40
    names = execute(code)
    assert names["run"].settings.model.backbone.endswith(":Mine") and names["scores"]["points"] == POINTS
    assert "small_loss" in Path("runs/own/metrics.jsonl").read_text()
    check_predict("", names["run"], ["tile.laz"], "own.laz", None)


@snippet("own-network.md", "pb_jax.batches(")
def test_an_own_loop(code, folder, monkeypatch):
    batches, short = pb_jax.batches, {"overrides": TINY | {"train.steps": STEPS}}
    monkeypatch.setattr(pb_jax, "batches", lambda data, **options: batches(data, **options | short))
    names = execute(code, **own_backbone())
    run, first = pb_jax.load("own.pbjax", backbone=names["Mine"]), names["batches"].initial_variables()
    jax.tree.map(np.testing.assert_array_equal, run.variables, names["variables"])
    assert not any(jax.tree.leaves(jax.tree.map(np.array_equal, first, run.variables)["params"]["encoder"]))


@snippet("python.md", "pb_jax.Feature(")
def test_own_features_and_augmentations(code, folder):
    settings = execute(code, pb_jax=pb_jax)["run"].settings
    assert settings.data.features[-1] == "brightness" and settings.model.raw_points
    custom = json.loads(Path("runs/bright/run.json").read_text())["custom"]
    assert custom == {"features": ["brightness"], "augmentations": ["stretch"]}


@snippet("own-network.md", "import make_targets")
def test_the_foreign_encoder_has_the_right_gradients(code, quick_compile):
    assert len([line for line in code.splitlines() if line]) <= 30
    with jax.numpy_rank_promotion("allow"):
        names = execute(code)
        assert all(np.abs(leaf).sum() > 0 for leaf in jax.tree.leaves(names["gradients"]))
        checks = pb_jax.check_gradients(names["loss"], names["variables"]["params"])
        assert [check.passed for check in checks] == [True] * len(jax.tree.leaves(names["gradients"]))


@snippet("surveys.md", "pb_jax.predict_files(", "inline")
def test_labelling_a_survey(code, folder):
    (written,) = execute(code, pb_jax=pb_jax)["shown"]
    assert len(written) == 2
    check_predict("", "runs/mine", ["survey"], "labelled", None)


@snippet("pictures.md", "pb_jax.view(")
def test_pictures_in_a_notebook(code, folder):
    cloud = read_cloud("tile.laz")
    page, picture, report = execute(code, pb_jax=pb_jax, xyz=cloud.xyz, codes=cloud.fields["label"])["shown"]
    assert "Errors" in layers(page.content) and "<iframe" in page._repr_html_()
    assert picture.content == Path("cloud.png").read_bytes() and picture.content.startswith(b"\x89PNG")
    assert b"guided" in report.content and b"baseline" in report.content


@snippet("settings.md", "def get_config")
def test_a_config_file(code, tmp_path, command):
    (tmp_path / "wide.py").write_text(code)
    assert json.loads(command("inspect", tmp_path / "wide.py", "--json")[1])["settings"]["model"]["width"] == 64


@snippet("stored-data.md", "np.load(")
def test_reading_stored_batches(code, folder):
    pb_jax.prepare("DATA", "DIR", batches=2, overrides=TINY)
    table, mask = execute(code)["table"], np.load("DIR/batches/level0_mask.npy")
    assert table.shape == (2, 1, mask.shape[2], TINY["batch.neighbors"][0])
    np.testing.assert_array_equal(table[..., 0], np.where(mask, np.arange(mask.shape[2]), mask.shape[2]))


@snippet("datasets.md", "Source(")
def test_bringing_a_data_set(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, site in enumerate(["north", "south"]):
        cloud, path = village(seed, POINTS, SIDE), Path("scans", site, "a.bin")
        path.parent.mkdir(parents=True)
        np.column_stack([cloud.xyz, cloud.fields["intensity"]]).astype("<f4").tofile(path)
        cloud.fields["label"].tofile(path.with_suffix(".label"))
    execute(code)
    prepared = Prepared.open(Path("prepared"))
    assert [(one.name, one.group) for one in prepared.scenes] == [("north/a", "north"), ("south/a", "south")]
    assert prepared.settings.provisional.data.holdout == ("north",)
    assert pb_jax.inspect("prepared")["points"] == 2 * POINTS


@snippet("formats.md", "read_cloud(")
def test_reading_and_writing(code, folder):
    names = execute(code)
    assert names["cloud"].xyz.dtype == np.float64 and names["scan"].fields["label"].tolist() == [2, 6]
    np.testing.assert_array_equal(read_cloud("tile.ply").fields["label"], names["cloud"].fields["label"])
    np.testing.assert_array_equal(names["scan"].xyz[0], [0.5, 1.5, 2.5])
