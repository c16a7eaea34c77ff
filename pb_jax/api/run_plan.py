"""What a `train` call asks for, settled before any cloud is read: a new run, a fine-tuned one, or one to resume."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pb_jax.api.inputs import Classes, Config, PathLike
from pb_jax.api.settling import requested_settings
from pb_jax.config import Settings
from pb_jax.errors import InputError
from pb_jax.models.build import Variables
from pb_jax.runs import Run, RunFolder
from pb_jax.runs.manifest import Origin
from pb_jax.scenes.store import Prepared
from pb_jax.training.transfer import inherited_settings, transferred_variables

_DEFAULT_STEPS = 3000


@dataclass(frozen=True)
class Plan:
    settings: Settings  # complete if `resumed`; otherwise the data fill in the rest
    stated: list[str]  # the settings that the user gave
    origin: Origin | None = None
    variables: Variables | None = None  # to start from, in place of random ones
    resumed: bool = False


def plan_run(
    folder: RunFolder,
    config: Config,
    classes: Classes,
    changes: Mapping[str, Any],
    prepared: Sequence[Prepared],
    init_from: Run | PathLike | None,
) -> Plan:
    """The user's settings come first, then those of `init_from`, of a prepared folder, and the defaults."""
    earlier = folder.to_resume()
    base = prepared[0].settings if prepared else Settings()
    # A prepared folder fixes its cells and labels, but serves any features that its fields allow.
    of_data = {name: value for name, value in base.flat().items() if name.startswith("data.") and prepared}
    if config is not None:
        base = requested_settings(config, None, None)
    stated = _set({**(base.flat() if config is not None else {}), **changes}) | _set({"data.classes": classes or None})

    def asked(inherited: Mapping[str, Any]) -> Settings:
        settings = requested_settings(None, classes, {**inherited, **changes}, base).filled(of_data)
        return settings if settings.train.minutes else settings.filled({"train.steps": _DEFAULT_STEPS})

    path = None if init_from is None else init_from.folder if isinstance(init_from, Run) else Path(init_from)
    if path and path.resolve() == folder.path.resolve():
        raise InputError(f"{path}: a run cannot start from itself; choose another --out, or leave out --init-from")
    if earlier:
        taken_over = earlier.origin.settings if earlier.origin else {}
        settings = asked({name: value for name, value in taken_over.items() if name not in stated})
        folder.refuse(earlier.differences(settings, list(stated), path))
        return Plan(earlier.resumed_settings(settings), earlier.stated, earlier.origin, resumed=True)
    if path is None:
        return Plan(asked({}), list(stated))
    source = init_from if isinstance(init_from, Run) else RunFolder(path).load()
    inherited = inherited_settings(source.settings, _set(of_data | {"data.features": None}) | stated)
    settings = asked(inherited)
    origin = Origin(given=str(path), resolved=str(path.resolve()), step=source.step, settings=inherited)
    return Plan(settings, list(stated), origin, transferred_variables(source, settings))


def _set(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
