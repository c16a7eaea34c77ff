"""Data sets: a label table and a reader each."""
