"""The one place where the bytes of a user's file become text, and text becomes bytes again."""

import io
from typing import BinaryIO


def text_reader(stream: BinaryIO, errors: str = "surrogateescape") -> io.TextIOWrapper:
    """Return a UTF-8 reader of `stream` that drops a byte-order mark and takes any line end. It closes `stream`.

    By default, `encode` gives back the bytes that are not UTF-8, so that a copy keeps a Latin-1 title.
    """
    return io.TextIOWrapper(stream, "utf-8-sig", errors)


def decode(data: bytes) -> str:
    """Return `data` as text that is safe to show or use as a name: bytes that are not UTF-8 become U+FFFD."""
    return text_reader(io.BytesIO(data), "replace").read()


def encode(text: str) -> bytes:
    """Return `text` as UTF-8, with the other bytes that `text_reader` met in it restored."""
    return text.encode("utf-8", "surrogateescape")
