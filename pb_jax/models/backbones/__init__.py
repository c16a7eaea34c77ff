"""The built-in backbones. Each module names its own in a mapping `BACKBONES`, so adding one touches one file."""

import functools
import importlib
import pkgutil

from pb_jax.models.backbone import Backbone


@functools.cache
def builtin_backbones() -> dict[str, type[Backbone]]:
    """Return the class of each name that `model.backbone` can take without an import."""
    modules = (importlib.import_module(f"{__name__}.{one.name}") for one in pkgutil.iter_modules(__path__))
    return {name: kind for module in modules for name, kind in getattr(module, "BACKBONES", {}).items()}
