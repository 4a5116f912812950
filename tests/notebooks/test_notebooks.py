from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


@pytest.mark.notebooks
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_from_top_to_bottom_on_drawn_data(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    (own,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    assert "SCHEDULER" in own.source
    assert not any(cell.get("outputs") for cell in notebook.cells)  # they would go stale, and swell the repository

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    NotebookClient(notebook, timeout=240, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
