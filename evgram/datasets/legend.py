"""What the numbers or colours of label images stand for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evgram.scene import VOID, Classes, Ints
from evgram.scene.images import open_image

CLEAR = -1  # the colour of a transparent pixel


@dataclass(frozen=True, eq=False)
class Legend:
    """Both mappings lead to indices into `classes`, or to VOID. A colour is 0xRRGGBB."""

    classes: Classes
    numbers: Mapping[int, int]
    colours: Mapping[int, int]
    numbered: bool = True  # or else the numbers are places in the list
    lenient: bool = False  # whether all that is not listed is void

    def read(self, path: Path) -> NDArray[np.uint8]:
        """Each pixel's class. Thin traces of other colours, as between two regions, are void."""
        codes, coloured = self._codes(path)
        known = {0: VOID, CLEAR: VOID, **self.colours} if coloured else {VOID: VOID, **self.numbers}
        keys = np.array(sorted(known), np.int32)
        at = keys.searchsorted(codes).clip(max=len(keys) - 1)
        labels = np.array([known[key] for key in keys], np.uint8)[at]
        labels[unknown := keys[at] != codes] = VOID
        if self.lenient:
            return labels
        if coloured and 0 < unknown.mean() < 0.1:
            unknown = cv2.erode(unknown.view(np.uint8), np.ones((5, 5), np.uint8)).astype(bool)
        if unknown.any():
            code = int(np.sort(codes[unknown])[unknown.sum() // 2])
            what = f"colour {tuple(code.to_bytes(3))}" if coloured else f"index {code}"
            raise ValueError(
                f"{path}: the {what} is not in the class list. Add it, if only as void."
            )
        return labels

    def check_count(self, paths: Iterable[Path]) -> None:
        """A title above a bare list of names shifts every index, so the last goes unused."""
        last = max(index for index, label in self.numbers.items() if label != VOID)
        for path in paths:
            codes, coloured = self._codes(path)
            if coloured or (codes[codes != VOID] >= last).any():
                return
        raise ValueError(
            f"No label has the index {last}, of {self.classes.names[self.numbers[last]]!r}. If the "
            f"list's first line is a title, put # before it. If not, number the lines, from 0."
        )

    def _codes(self, path: Path) -> tuple[Ints, bool]:
        """Each pixel's number or colour, and whether they are colours."""
        with open_image(path, "a label image") as image:
            if image.format == "JPEG" or image.mode == "F":
                raise ValueError("JPEG and floats blur labels. Save it as PNG.")
            palette = image.mode == "P"
            if len(image.getbands()) == 1 and not (palette and self._goes_by_colours(image)):
                return np.asarray(image).astype(np.int32), False
            rgba = np.asarray(image.convert("RGBA"))
        colours, opaque = (rgba.view(">u4")[..., 0] >> 8).astype(np.int32), rgba[..., 3] > 0
        grey = (
            not palette
            and (rgba[..., 0] == rgba[..., 1]).all()
            and (rgba[..., 1] == rgba[..., 2]).all()
        )
        if grey and not np.isin(colours, [*self.colours]).all():  # indices, in three channels
            return np.where(opaque, rgba[..., 0], VOID).astype(np.int32), False
        return colours if self.lenient else np.where(opaque, colours, CLEAR), True

    def _goes_by_colours(self, image: Image.Image) -> bool:
        """Programs reorder a palette, so its colours count wherever they can."""
        if not (self.colours and self.numbered):
            return bool(self.colours)
        palette = bytes(image.getpalette() or [])
        used = [
            int.from_bytes(palette[3 * n : 3 * n + 3]) for n in np.flatnonzero(image.histogram())
        ]
        return len({*used} & self.colours.keys()) == len(used)
