"""Reading the notebooks in colab/, with other settings."""

import json
import re
from pathlib import Path

COLAB = Path(__file__).parents[1] / "colab"


def read_notebook(name, **settings):
    """Return the notebook's JSON, with each source as one string. `settings` replace the values that a user edits."""
    notebook = json.loads((COLAB / f"{name}.ipynb").read_text(encoding="utf-8"))
    for cell in notebook["cells"]:
        cell["source"] = "".join(cell["source"])
        for setting, value in settings.items():
            assignment = f"{setting} = {value!r}".replace("\\", r"\\")
            cell["source"] = re.sub(rf"(?m)^{setting} = .*", assignment, cell["source"])
    return notebook
