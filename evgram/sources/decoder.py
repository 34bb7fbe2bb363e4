"""The small network that turns patch features into class scores. It needs the extra `deep`."""

from collections.abc import Mapping

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from evgram.belief import Floats
from evgram.parallel import task_threads

CELLS = 4  # along each side of a patch
FINE = 16  # features of each cell


def cell_pixels(image: NDArray[np.uint8], tokens: NDArray[np.int8]) -> NDArray[np.uint8]:
    """The image at two pixels to a cell's side."""
    size = 2 * CELLS * tokens.shape[1], 2 * CELLS * tokens.shape[0]
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)


class Decoder(nn.Module):
    """Reads each patch with its eight neighbours, and scores the cells inside it.

    A pole is thinner than a patch, so the cells also read their own pixels.
    """

    def __init__(self, features: int, units: int, classes: int) -> None:
        super().__init__()
        self.mean, self.spread = (nn.Buffer(torch.ones(features)) for _ in range(2))
        self.squeeze = nn.Conv2d(features, units, 1)
        self.around = nn.Conv2d(units, units, 3, padding=1, padding_mode="replicate")
        self.smooth = nn.Conv2d(units, classes + FINE, 1)
        self.detail = nn.Conv2d(units, FINE * CELLS**2, 1)
        self.colour = nn.Conv2d(3, FINE, 4, stride=2, padding=1)
        self.sharpen = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(FINE, FINE, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(FINE, classes, 3, padding=1),
        )

    @classmethod
    def of(cls, layers: Mapping[str, Floats]) -> "Decoder":
        """From the arrays of `layers`."""
        units, features = layers["squeeze.weight"].shape[:2]
        with torch.device("meta"):  # draws no random numbers
            decoder = cls(features, units, len(layers["smooth.bias"]) - FINE)
        state = {name: torch.tensor(x, dtype=torch.float32) for name, x in layers.items()}
        decoder.load_state_dict(state, assign=True)
        return decoder.eval()

    def layers(self) -> dict[str, Floats]:
        return {name: x.cpu().numpy().astype(np.float16) for name, x in self.state_dict().items()}

    def forward(self, tokens: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
        """From (images, rows, columns, n) each, to (images, classes, cell rows, cell columns)."""
        kind = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        kept = functional.dropout(
            torch.ones_like(tokens[:, :1, :1], dtype=kind), 0.25, self.training
        )
        x = (tokens.to(kind) - self.mean.to(kind)) * (kept / self.spread).to(kind)
        x = functional.gelu(self.squeeze(x.permute(0, 3, 1, 2)))
        x = x + functional.gelu(self.around(x))
        smooth = functional.interpolate(self.smooth(x), scale_factor=CELLS, mode="bilinear")
        colour = self.colour(4 * (pixels / 255).sqrt().permute(0, 3, 1, 2) - 2.2)
        cells = smooth[:, :FINE] + functional.pixel_shuffle(self.detail(x), CELLS) + colour
        return smooth[:, FINE:] + self.sharpen(cells)

    @torch.inference_mode()
    def probabilities(self, tokens: NDArray[np.int8], image: NDArray[np.uint8]) -> Floats:
        """Of one image: (cell rows, cell columns, classes)."""
        inputs = (torch.tensor(x[None]) for x in (tokens, cell_pixels(image, tokens)))
        with task_threads():
            return self(*inputs)[0].softmax(0).permute(1, 2, 0).numpy()
