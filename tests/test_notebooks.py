from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_displays_image(path, tmp_path, monkeypatch):
    monkeypatch.delenv("PLAYGYM_MODEL", raising=False)
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = str(
        [output.get("data") for cell in notebook.cells for output in cell.get("outputs", ())]
    )
    assert "image/" in outputs
