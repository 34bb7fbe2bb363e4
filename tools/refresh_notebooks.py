"""Store new outputs in the notebooks, from the synthetic street. Name some by number, or none.

Only the street is used, so that no KITTI photograph is committed. A widget leaves its picture, and
pictures are made smaller, so that all the outputs stay under 5 MB.
"""

import base64
import io
import os
import sys
import tempfile

import nbformat
from nbclient import NotebookClient
from PIL import Image

from evgram.notebook_files import read, select

WIDGET = "application/vnd.jupyter.widget-view+json"
WIDTH = 900  # pixels


def smaller(encoded: str) -> str:
    image, file = Image.open(io.BytesIO(base64.b64decode(encoded))), io.BytesIO()
    if image.format == "PNG":
        image.convert("RGB").quantize(48, Image.Quantize.FASTOCTREE).save(
            file, "PNG", optimize=True
        )
    else:
        image.thumbnail((WIDTH, 4 * WIDTH), Image.Resampling.LANCZOS)
        image.save(file, "JPEG", quality=65, optimize=True)
    return base64.b64encode(file.getvalue()).decode()


if __name__ == "__main__":
    os.environ["EVGRAM_DATA"] = "none"
    for path in select([int(number) for number in sys.argv[1:]]):
        notebook = read(path)
        with tempfile.TemporaryDirectory() as folder:  # for the files that it writes
            client = NotebookClient(notebook, record_timing=False, store_widget_state=False)
            client.execute(cwd=folder)
        for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
            (data := output.get("data", {})).pop(WIDGET, None)
            data |= {
                kind: smaller(data[kind]) for kind in ("image/png", "image/jpeg") if kind in data
            }
            if "<iframe" in data.get("text/html", ""):  # an interactive map
                output.data = {"text/plain": "Run this cell for the interactive map."}
        notebook.metadata.language_info = {"name": "python"}
        nbformat.write(notebook, path)
        print(path.name)
