"""Pieces of messages."""

from collections.abc import Collection


def listed(items: Collection[object], most: int = 5) -> str:
    """Return the first `most` items with commas between them, and how many more there are."""
    shown = ", ".join(map(str, list(items)[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
