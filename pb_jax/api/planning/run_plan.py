"""What a call asks for, settled before any cloud is read: a new run, a fine-tuned one, or one to resume."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pb_jax.airborne import presets
from pb_jax.api.inputs import Config, PathLike
from pb_jax.api.loading import load_with
from pb_jax.api.planning.settling import requested, settled_by_clouds
from pb_jax.config import Draft, extras
from pb_jax.config.defaults import ON_RAW_POINTS, PAPER
from pb_jax.errors import InputError
from pb_jax.models import choice
from pb_jax.models.experiment import Custom, Experiment
from pb_jax.runs import Run, RunFolder
from pb_jax.runs.manifest import Origin
from pb_jax.scenes.store import Prepared
from pb_jax.system.status import say
from pb_jax.training.transfer import check_fit, inherited_settings
from pb_jax.weights import NAME, located

_DEFAULT_STEPS = 3000


@dataclass(frozen=True)
class Plan:
    """The settings and parts of a run, as far as they are known without its data."""

    draft: Draft  # complete if `resumed`
    custom: Custom
    stated: list[str]  # the settings that the user gave
    origin: Origin | None = None
    source: Run | None = None  # whose weights to start from, in place of random ones
    resumed: bool = False

    def provisional_experiment(self) -> Experiment:
        """Return the model that training would build, with stand-ins for the settings that the data decide."""
        draft, _ = settled_by_clouds(self.draft, (), own=self.custom.features)
        return Experiment(draft.filled_from_others().provisional, self.custom)


def plan_run(
    config: Config,
    changes: Mapping[str, Any],
    custom: Custom,
    prepared: Sequence[Prepared] = (),
    folder: RunFolder | None = None,
    init_from: Run | PathLike | None = None,
) -> Plan:
    """Combine the user's settings with those of `init_from`, of a prepared folder and the defaults, in that order."""
    base = prepared[0].settings if prepared and config is None else requested(config)
    stated = _set({**(base.flat() if config is not None else {}), **changes})
    custom, named = _with_backbone(custom, changes.get("model.backbone"), stated.get("model.backbone"))
    changes, stated = {**named, **changes, **_set({"model.backbone": named.get("model.backbone")})}, stated | named
    if custom.backbone and config is None:  # a prepared folder's width, say, was meant for a built-in backbone
        base = base.updated(dict.fromkeys(choice.builtin_setting_names()))
    # A prepared folder fixes its cells and labels, but serves any features that its fields allow.
    of_data = {
        name: value for one in prepared[:1] for name, value in one.settings.flat().items() if name.startswith("data.")
    }

    def asked(inherited: Mapping[str, Any]) -> Draft:
        draft = base.updated({**inherited, **changes}).filled(of_data)
        return draft if draft.provisional.train.minutes else draft.filled({"train.steps": _DEFAULT_STEPS})

    path = None if init_from is None else init_from.folder if isinstance(init_from, Run) else Path(init_from)
    earlier = folder.to_resume() if folder else None
    # A run called "airborne" that began with the installed model is resumed by the same command.
    renamed = earlier and earlier.origin and earlier.origin.given == str(path) == NAME
    if folder and path and located(path).resolve() == folder.path.resolve() and not renamed:
        raise InputError(f"{path}: a run cannot start from itself; choose another --out, or leave out --init-from")
    if folder and earlier:
        taken_over = earlier.origin.settings if earlier.origin else {}
        name = stated.get("model.backbone", earlier.settings.model.backbone)
        if custom.backbone is None and ":" in name:
            earlier.experiment(custom, folder.path)  # raises, and says how to give the backbone
        draft = asked({key: value for key, value in taken_over.items() if key not in stated} | {"model.backbone": name})
        draft = checked_draft(draft, custom, stated)
        folder.refuse(earlier.differences(draft, list(stated), custom, path))
        if earlier.retired:
            say(f"This release no longer has {', '.join(earlier.retired)}, so the run goes on without")
        return Plan(Draft(earlier.resumed_settings(draft)), custom, earlier.stated, earlier.origin, resumed=True)
    if init_from is None or path is None:
        return Plan(checked_draft(asked({}), custom, stated), custom, list(stated))
    source = load_with(init_from, Custom(custom.backbone, custom.features))
    inherited = inherited_settings(source.settings, _set(of_data | {"data.features": None}) | stated)
    given = source.experiment.custom
    custom = replace(custom, backbone=custom.backbone or given.backbone, features=custom.features or given.features)
    draft = checked_draft(asked(inherited), custom, stated)
    check_fit(source, Experiment(draft.provisional, custom))
    origin = Origin(given=str(path), resolved=str(located(path).resolve()), step=source.step, settings=inherited)
    return Plan(draft, custom, list(stated), origin, source)


def _with_backbone(custom: Custom, changed: str | None, stated: str | None) -> tuple[Custom, dict[str, Any]]:
    """Import the backbone if the user named one of their own. Also returns the settings that giving it amounts to."""
    if custom.backbone is None and ":" not in str(stated):
        return custom, {}
    backbone = custom.backbone or choice.find_backbone(stated)
    name = choice.name_of(backbone)
    if custom.backbone and changed and not choice.same_name(name, changed):
        raise InputError(f"--backbone {name} contradicts --set model.backbone={changed}")
    defaults = choice.setting_values(type(backbone)) if not isinstance(backbone, type) else {}
    values = {key: value for key, value in choice.setting_values(backbone).items() if defaults.get(key, value) != value}
    builtin = ":" not in name
    return replace(custom, backbone=None if builtin else backbone), values | {"model.backbone": name}


def checked_draft(draft: Draft, custom: Custom, stated: Mapping[str, Any]) -> Draft:
    """Add the backbone's own settings to `draft`, and refuse `stated` ones that nothing would read."""
    name = draft.provisional.model.backbone
    if custom.backbone is None and ":" in name:
        raise InputError(f"a stored setting never imports code by itself; pass --backbone {name}")
    backbone = custom.backbone or choice.find_backbone(name)
    own, usual = choice.setting_types(backbone), Draft.of().flat() | PAPER
    foreign = choice.builtin_setting_names() - own.keys()
    checked = extras.validated(
        draft.updated(dict.fromkeys(foreign)).filled(choice.setting_values(backbone)), own | presets.SETTINGS
    )
    trial = checked.filled(ON_RAW_POINTS) if checked.provisional.model.raw_points else checked
    ignored = Experiment(trial.provisional, custom).pipeline.recipe.ignored
    if unread := [key for key in sorted({*foreign, *ignored}) if stated.get(key) not in (None, usual.get(key))]:
        raise InputError(f"the backbone {name} has no use for {unread[0]}; leave it out, or set it to None")
    return checked


def _set(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
