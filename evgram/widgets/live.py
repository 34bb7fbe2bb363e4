"""What all widgets share: controls, a picture that is redrawn in place, and a line for errors."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from PIL import Image

from evgram.belief.io import without_maths
from evgram.viz.charts import BAD, titled

SIDE = 640  # the most pixels along a side of a panel
# A notebook in a window of 1280 × 720 shows about 880 × 560 pixels of a widget.
STYLE = """<style>
.evgram {--jp-widgets-inline-height: 22px; --jp-widgets-margin: 1px}
.evgram .widget-html-content {line-height: 1.3}
.evgram table {border-collapse: collapse; font-size: 12px; line-height: 14px}
.evgram td, .evgram th {padding: 0 6px 0 0; text-align: left; white-space: nowrap}
.evgram .widget-toggle-button {width: auto}
</style>"""


def look(width: float) -> dict[str, Any]:
    """The style of a control that is so many em wide, with all of its description showing."""
    return {"style": {"description_width": "initial"}, "layout": {"width": f"{width}em"}}


def row(*controls: widgets.Widget) -> widgets.HBox:
    return widgets.HBox(controls, layout={"flex_flow": "row wrap", "grid_gap": "0 10px"})


def jpeg(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).convert("RGB").save(file, "jpeg", quality=88, subsampling=0)
    return file.getvalue()


class Panel(widgets.VBox):
    """A `picture`, which a subclass's `_render` draws, and a `verdict` on it in words.

    A redraw runs inside the message that asked for it. Until the kernel is idle again, the browser
    sends no other from that control and keeps only its latest value. So stale work never queues.
    """

    def __init__(self) -> None:
        self.picture = widgets.Image(format="jpeg", layout={"align_self": "flex-start"})
        self.verdict, self.error, self.redraws = widgets.HTML(), widgets.HTML(), 0
        self._style = widgets.HTML(STYLE, layout={"display": "none"})
        super().__init__()
        self.add_class("evgram")
        self.picture.add_class("evgram-picture")

    def _arrange(self, *parts: widgets.Widget) -> None:
        self.children = self._style, *parts, self.error

    def _render(self) -> np.ndarray:
        raise NotImplementedError

    def _say(self, text: str) -> None:
        self.verdict.value = without_maths(escape(text))

    def _follow(self, *controls: widgets.Widget) -> None:
        """Draw whenever one of these changes."""
        for control in controls:
            control.observe(self._refresh, "value")

    def _refresh(self, *_: Any) -> None:
        with self._showing_errors():
            self.picture.value = jpeg(self._render())
            self.redraws += 1

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        """An error is shown under the picture, and raised too, so that an unattended run fails."""
        try:
            yield
        except Exception as error:
            text = escape(f"{type(error).__name__}: {error}")
            self.error.value = f'<b class="mathjax_ignore" style="color:{BAD}">{text}</b>'
            raise
        self.error.value = ""

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """The picture is sent too, for readers that run no widgets, such as GitHub."""
        still = base64.b64encode(self.picture.value).decode()
        return super()._repr_mimebundle_(**options) | {"image/jpeg": still}

    def __repr__(self) -> str:
        return f"{type(self).__name__}: run this cell for the live widget"


class Live(Panel):
    """Rows of controls above a picture of `figure`, which a subclass's `_draw` sets or changes."""

    figure: Figure

    def __init__(self, *rows: Sequence[widgets.Widget]) -> None:
        super().__init__()
        self._moving: list[Artist] = []  # if there are any, only these are drawn anew
        self._background: Any = None  # the rest of the figure: set it to None when that changes
        self._arrange(*(row(*controls) for controls in rows), self.verdict, self.picture)

    def _draw(self) -> None:
        raise NotImplementedError

    def _render(self) -> np.ndarray:
        self._draw()
        canvas = FigureCanvasAgg(self.figure)
        if self._background is None or not self._moving:
            for artist in self._moving:
                artist.set_visible(False)
            canvas.draw()
            self._background = canvas.copy_from_bbox(self.figure.bbox)
        canvas.restore_region(self._background)
        for artist in self._moving:
            artist.set_visible(True)
            self.figure.draw_artist(artist)
        return np.asarray(canvas.buffer_rgba())

    def _panel(self, title: str, box: Any, shape: tuple[int, ...]) -> AxesImage:
        """Add an RGB picture whose pixels `_draw` sets. The box is as in `Figure.add_axes`."""
        ax = self.figure.add_axes(box, frameon=False, xticks=[], yticks=[], anchor="NW")
        panel = titled(ax, title).imshow(np.zeros((*shape, 3), np.uint8), interpolation="nearest")
        self._moving.append(panel)
        return panel
