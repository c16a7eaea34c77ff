"""The config files that come with pb-jax."""

import pytest

from pb_jax import load_config
from pb_jax.api.planning.run_plan import plan_run
from pb_jax.config.defaults import DEFAULTS, DERIVED
from pb_jax.config.files import from_config
from pb_jax.models.experiment import NO_CUSTOM
from tests.helpers import ROOT

OWN_RECIPES = ("airborne", "s3dis_edgemax")
PAPERS = sorted(path.name for path in (ROOT / "configs").glob("*.py") if path.stem not in OWN_RECIPES)
AS_PUBLISHED = {
    "model.raw_points": False,
    "model.direction_head": "linear",
    "model.light_streams": False,
    "crop.cloud_balance": 0,
    "augment.mirror": 0,
    "loss.jaccard": 0,
}


def loaded(name):
    return from_config(load_config(ROOT / "configs" / name))


@pytest.mark.parametrize("name", PAPERS)
def test_a_published_experiment_takes_nothing_from_the_defaults(name, monkeypatch):
    draft = loaded(name)
    values = draft.flat()
    assert draft.unset <= {*DERIVED} and {key: values[key] for key in AS_PUBLISHED} == AS_PUBLISHED
    assert values["model.backbone"] != "edgemax" and values["optimizer.name"] != "muon"
    assert values["data.boundary_on"] != "crop"
    for key, value in {"model.k": 3, "optimizer.momentum": 0.123, "augment.jitter": 0.5}.items():
        monkeypatch.setitem(DEFAULTS, key, value)
    assert loaded(name).flat() == values


def test_the_airborne_recipe_is_the_default_model_with_partial_labels():
    settings = plan_run(ROOT / "configs" / "airborne.py", {}, NO_CUSTOM).provisional_experiment().settings
    classes = settings.data.classes
    assert (settings.model.backbone, settings.optimizer.name) == ("edgemax", "muon")
    assert settings.model.raw_points and classes.partial and len(settings.loss.class_weights) == len(classes)
