"""Fills the HTML templates. Every value is escaped unless a template says otherwise."""

import base64

import jinja2
import numpy as np

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pb_jax.viz"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)


def render(template: str, **values: object) -> bytes:
    """Return the file `template` of templates/, filled with `values`, in UTF-8."""
    # A file name need not be valid Unicode.
    return _TEMPLATES.get_template(template).render(values).encode(errors="replace")


def base64_text(content: bytes | np.ndarray) -> str:
    """Return bytes, or an array's bytes, as Base64 text to embed in a page."""
    return base64.b64encode(content if isinstance(content, bytes) else content.tobytes()).decode()
