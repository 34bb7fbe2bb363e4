"""The figure that every plot returns."""

import io

from matplotlib.figure import Figure


class Picture(Figure):
    """A figure that shows itself in a notebook."""

    def _repr_jpeg_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="jpeg", pil_kwargs={"quality": 85, "subsampling": 0})
        return buffer.getvalue()


class Chart(Picture):
    """A figure of lines and flat colours, which shows itself as a PNG."""

    _repr_jpeg_ = None  # type: ignore[assignment]

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()
