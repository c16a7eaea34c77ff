"""Metrics on plain arrays, and the scores of a prediction."""
