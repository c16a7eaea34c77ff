"""Copies install_cell.py into the first code cell of every notebook, and clears their outputs."""

from pathlib import Path

import nbformat

FOLDER = Path(__file__).parent


def synced(path: Path) -> nbformat.NotebookNode:
    """Return the notebook at `path` with the current install cell and no outputs."""
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    code[0].source = (FOLDER / "install_cell.py").read_text(encoding="utf-8").rstrip()
    for cell in code:
        cell.update(outputs=[], execution_count=None)
    return notebook


if __name__ == "__main__":
    for path in FOLDER.glob("*.ipynb"):
        nbformat.write(synced(path), path)
