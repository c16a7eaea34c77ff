"""Draws one cloud, as an interactive page or a PNG."""
