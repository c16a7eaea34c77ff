"""Rewrites the generated part of docs/settings.md and docs/api.md from the code. `make docs` runs it."""

import ast
import doctest
import inspect
import itertools
import re
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import pb_jax
from pb_jax import models, ops
from pb_jax.airborne import presets
from pb_jax.airborne.landscape import Landscape
from pb_jax.config import Settings
from pb_jax.config.defaults import DEFAULTS
from pb_jax.config.settings import flattened
from pb_jax.evaluation import metrics
from pb_jax.models import choice
from pb_jax.models.backbones import builtin_backbones
from pb_jax.training import losses, targets

MARK = "<!-- `make docs` generates the rest of this page from the code. -->\n"

_GROUPS = {
    "Training": "train load export prepare batches Batches Run Feature",
    "Labelling": "predict predict_files predict_levels Prediction",
    "Scores and pictures": "evaluate pool submit view report inspect",
    "Clouds and files": "read_cloud write_cloud PointCloud Source sample_tiles",
    "Settings": "default_config paper_config load_config",
    "Gradient checks": "check_model check_gradients",
}  # all other exports come last
_ROOFS = "Whether `height` and `relief` also use the ground that is found under wide roofs."


def _sentence(text: str) -> str:
    return text and text[0].upper() + text[1:].removesuffix(".") + "."


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, ["---"] * len(header), *rows)]
    return "\n".join(f"| {line} |" for line in lines)


def _description(kind: type, name: str) -> str:
    """The comment beside or above the field `name` of a class, and the values that it may take."""
    owner = next(base for base in kind.__mro__ if name in inspect.get_annotations(base))
    source = inspect.getsource(owner)
    lines, fields = source.splitlines(), (one for one in ast.walk(ast.parse(source)) if isinstance(one, ast.AnnAssign))
    field = next(one for one in fields if ast.unparse(one.target) == name)
    above = itertools.takewhile(lambda line: line.lstrip().startswith("#"), reversed(lines[: field.lineno - 1]))
    beside = lines[(field.end_lineno or field.lineno) - 1].partition("  # ")[2]
    text = _sentence(beside or " ".join(line.lstrip(" #") for line in reversed(list(above))))
    hint = typing.get_type_hints(owner)[name]
    if text and typing.get_origin(hint) is Literal:
        text += f" One of {', '.join(map(_shown, typing.get_args(hint)))}."
    return re.sub(r'"([\w.:]+)"', r"`\1`", text)


def _shown(value: Any) -> str:
    """A value as `--set` takes it."""
    if value is None:
        return "derived"
    return "empty" if value == () else f"`{','.join(map(str, value)) if isinstance(value, tuple) else value}`"


def _default(name: str, stated: Any) -> str:
    """The default of a setting, which may depend on the preset and on whether the model labels raw points."""

    def by_preset(raw_points: bool) -> str:
        own = getattr(Landscape, name.removeprefix("augment."), None)
        own = False if name == "data.roofs" else None if name in ("augment.towns", "augment.halls") else own
        airborne, other = (_shown(presets.defaults(one, raw_points).get(name, own)) for one in ("airborne", "generic"))
        return other if airborne == other else f"{airborne} if airborne, else {other}"

    if name in ("train.steps", "train.minutes"):
        return "unset"
    if stated is not None:
        return _shown(stated)
    raw, cells = by_preset(True), by_preset(False)
    return raw if raw == cells else f"{raw} on raw points; on cells {cells}"


def _backbone_rows() -> Iterator[list[str]]:
    kinds = {DEFAULTS["model.backbone"]: builtin_backbones()[DEFAULTS["model.backbone"]]} | builtin_backbones()
    for name in sorted(choice.builtin_setting_names()):
        owners = {own: kind for own, kind in kinds.items() if name in choice.setting_types(kind)}
        by_value: dict[str, list[str]] = {}
        for own, kind in owners.items():
            by_value.setdefault(_shown(choice.setting_values(kind)[name]), []).append(own)
        defaults = (f"{value} for {'all' if own == [*kinds] else ', '.join(own)}" for value, own in by_value.items())
        texts = (_description(kind, name.removeprefix("model.")) for kind in owners.values())
        yield [f"`{name}`", "; ".join(defaults), next(filter(None, texts), "")]


def settings_reference() -> Iterator[str]:
    """Yield a heading, a summary and a table for each section of the settings."""
    stated, header = flattened(pb_jax.default_config().to_dict()), ["Setting", "Default", "Meaning"]
    for section, values in Settings():
        kind = type(values)
        texts = {f"{section}.{key}": _description(kind, key) for key in kind.model_fields}
        for name in (name for name in presets.SETTINGS if name.startswith(f"{section}.")):
            texts[name] = _ROOFS if name == "data.roofs" else _description(Landscape, name.partition(".")[2])
        rows = [[f"`{name}`", _default(name, stated[name]), text] for name, text in texts.items()]
        yield from (f"## {section}", kind.__doc__ or "", _table(header, rows))
    yield "## Settings of a backbone"
    yield "Each of these belongs to the backbones that its default names. A value for any other backbone is refused."
    yield _table(header, list(_backbone_rows()))


def _signature(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return name + str(signature.replace(parameters=bare, return_annotation=signature.empty))


def _example(text: str) -> str:
    """An example as plain code. What a line of a doctest prints becomes a comment."""
    steps = doctest.DocTestParser().get_examples(text)
    code = "".join(step.source + textwrap.indent(step.want, "# ") for step in steps) or text
    return f"```python\n{code.strip()}\n```"


def _entry(name: str) -> Iterator[str]:
    """The signature and the docstring of an export, whose sections are in Google's style."""
    export = getattr(pb_jax, name)
    summary, *sections = re.split(r"^(\w+):\n", inspect.getdoc(export) or "", flags=re.MULTILINE)
    yield f"### {name}"
    if inspect.isfunction(export):
        yield f"```text\n{textwrap.fill(_signature(f'pb_jax.{name}', export), 110, subsequent_indent='    ')}\n```"
    yield summary.strip()
    for title, body in zip(sections[::2], map(textwrap.dedent, sections[1::2]), strict=True):
        if title in ("Args", "Attributes"):
            pairs = (" ".join(item.split()).split(": ", 1) for item in re.split(r"\n(?=\S)", body.strip()))
            rows = [[re.sub(r"\w+", r"`\g<0>`", names), text] for names, text in pairs]
            yield _table(["Argument" if title == "Args" else "Attribute", "Meaning"], rows)
        else:
            yield _example(body) if title == "Example" else f"**{title}:** {body.strip()}"
    members = vars(export).items() if inspect.isclass(export) else ()
    if methods := {key: one for key, one in members if inspect.isfunction(one) and not key.startswith("_")}:
        yield _table(["Method", "Meaning"], [_summary(_signature(key, one), one) for key, one in methods.items()])


def _summary(title: str, value: Any) -> list[str]:
    return [f"`{title}`", (inspect.getdoc(value) or "").partition("\n")[0]]


def api_reference() -> Iterator[str]:
    """Yield an entry for each export of `pb_jax`, and a line for each part that works on plain arrays."""
    groups = {title: names.split() for title, names in _GROUPS.items()}
    groups["Other"] = [name for name in pb_jax.__all__ if not any(name in names for names in groups.values())]
    for title, names in groups.items():
        yield f"## {title}"
        yield from itertools.chain.from_iterable(map(_entry, names))
    yield "## Parts on plain arrays"
    yield "These need no loader. Their docstrings give the arguments and the shapes."
    for module in (ops, models, targets, losses, metrics):
        own = [name for name, one in vars(module).items() if getattr(one, "__module__", "") == module.__name__]
        names = getattr(module, "__all__", [name for name in own if not name.startswith("_")])
        yield f"### `{module.__name__}`"
        yield _table(["Name", "Meaning"], [_summary(name, getattr(module, name)) for name in names])


def current_pages() -> dict[Path, str]:
    """Return the text that each generated page should have."""
    pages = {"settings.md": settings_reference(), "api.md": api_reference()}
    return {
        path: path.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n" + "\n\n".join(parts) + "\n"
        for path, parts in ((Path(__file__).with_name(name), parts) for name, parts in pages.items())
    }


if __name__ == "__main__":
    for page, content in current_pages().items():
        page.write_text(content, encoding="utf-8")
