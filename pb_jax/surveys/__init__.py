"""Labelling many files: the context between them, and the record of what was written."""
