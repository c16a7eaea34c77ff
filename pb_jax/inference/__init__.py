"""Prediction: a planned covering of a scene, and the votes of its crops."""
