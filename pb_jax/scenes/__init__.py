"""Scenes: clouds that are subsampled, given their targets and stored for training and prediction."""
