"""Gradient checks: reverse mode against float64 finite differences."""
