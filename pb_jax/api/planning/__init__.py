"""The steps that the public functions share, from their arguments to settings, scenes and batches."""
