"""What the widgets share: one picture that is replaced in place, and errors that are seen."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.image import AxesImage
from PIL import Image

from evgram.viz import Picture
from evgram.viz.palette import BAD

CONTROL: dict[str, Any] = {"style": {"description_width": "6.5em"}}  # so that labels line up


class Live(widgets.VBox):
    """Controls above a picture of `figure`, which a subclass's `draw` sets or changes.

    A redraw runs inside the message that asked for it. Until the kernel is idle again, the browser
    sends no other from that control and keeps only its latest value. So stale work never queues.
    """

    figure: Picture

    def __init__(self, *rows: Sequence[widgets.Widget]) -> None:
        self.picture = widgets.Image(format="jpeg", layout={"align_self": "flex-start"})
        self.error = widgets.HTML()
        self.redraws = 0
        self._moving: list[Artist] = []
        self._background: Any = None
        boxes = (widgets.HBox(list(row), layout={"flex_flow": "row wrap"}) for row in rows)
        super().__init__([*boxes, self.picture, self.error])

    def draw(self) -> None:
        raise NotImplementedError

    def follow(self, *controls: widgets.Widget) -> None:
        """Draw now, and whenever one of these changes."""
        for control in controls:
            control.observe(self.refresh, "value")
        self.refresh()

    def refresh(self, *_: Any) -> None:
        with self.showing_errors():
            self.draw()
            image = Image.fromarray(self._render()).convert("RGB")
            image.save(encoded := io.BytesIO(), "jpeg", quality=88, subsampling=0)
            self.picture.value = encoded.getvalue()
            self.redraws += 1

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        """An error is shown under the picture, and raised too, so that an unattended run fails."""
        try:
            yield
        except Exception as error:
            text = escape(f"{type(error).__name__}: {error}")
            self.error.value = f'<b class="mathjax_ignore" style="color:{BAD}">{text}</b>'
            raise
        self.error.value = ""

    def animate(self, *artists: Artist) -> None:
        """Draw only these from now on, over a copy of the rest. Call again if the rest changes."""
        self._moving, self._background = list(artists), None

    def _render(self) -> np.ndarray:
        canvas = self.figure.canvas
        if not isinstance(canvas, FigureCanvasAgg):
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

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """The picture goes along, for readers that run no widgets, such as GitHub."""
        still = base64.b64encode(self.picture.value).decode()
        return super()._repr_mimebundle_(**options) | {"image/jpeg": still}

    def __repr__(self) -> str:
        return f"{type(self).__name__}: run this cell for the live widget"


def image_panel(
    figure: Picture, box: tuple[float, float, float, float], title: str, shape: tuple[int, ...]
) -> tuple[Axes, AxesImage]:
    """Axes for an RGB picture of this shape, whose pixels are set later."""
    ax = figure.add_axes(box, frameon=False, xticks=[], yticks=[], anchor="NW")
    ax.set_title(title, loc="left", fontsize=11, parse_math=False)
    return ax, ax.imshow(np.zeros((*shape[:2], 3), np.uint8), interpolation="nearest")
