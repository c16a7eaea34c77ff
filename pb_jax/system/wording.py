"""Pieces of messages."""

from collections.abc import Collection


def listed(items: Collection[object], most: int = 5) -> str:
    """Return the first `most` items with commas between them, and how many more there are."""
    shown = ", ".join(map(str, list(items)[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def short(text: str, length: int = 24) -> str:
    """Return a user's text on one line of at most `length` letters, cut in the middle: paths differ at their ends."""
    text = "".join(letter if letter.isprintable() else "?" for letter in text)
    return text if len(text) <= length else f"{text[: length // 2 - 1]}…{text[-(length // 2) :]}"
