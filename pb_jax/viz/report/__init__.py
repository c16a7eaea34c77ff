"""Compares training runs, as a web page, a PNG or a CSV file."""
