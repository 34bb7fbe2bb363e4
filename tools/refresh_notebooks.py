"""Store new outputs in the notebooks, from the synthetic street. Name some by number, or none.

Only the street is used, so that no KITTI photograph is committed. A widget leaves its picture.
"""

import os
import sys

import nbformat
from nbclient import NotebookClient

from evgram.notebook_files import read, select

WIDGET = "application/vnd.jupyter.widget-view+json"

if __name__ == "__main__":
    os.environ["EVGRAM_DATA"] = "none"
    for path in select([int(number) for number in sys.argv[1:]]):
        notebook = read(path)
        NotebookClient(notebook, record_timing=False, store_widget_state=False).execute()
        for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
            output.get("data", {}).pop(WIDGET, None)
        notebook.metadata.language_info = {"name": "python"}
        nbformat.write(notebook, path)
        print(path.name)
