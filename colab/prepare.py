"""Copy install_cell.py into every notebook, and remove its outputs: `python colab/prepare.py`."""

import json
from pathlib import Path

NOTEBOOKS = sorted(Path(__file__).parent.glob("*.ipynb"))
INSTALL_CELL = Path(__file__).with_name("install_cell.py").read_text(encoding="utf-8").strip()


def prepare_notebook(text: str) -> str:
    notebook = json.loads(text)
    code_cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    code_cells[0]["source"] = INSTALL_CELL.splitlines(keepends=True)
    for cell in code_cells:
        cell.update(execution_count=None, outputs=[], metadata={})
    return json.dumps(notebook, indent=1, ensure_ascii=False, sort_keys=True) + "\n"


if __name__ == "__main__":
    for path in NOTEBOOKS:
        path.write_text(prepare_notebook(path.read_text(encoding="utf-8")), encoding="utf-8")
