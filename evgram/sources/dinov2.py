"""The torch code of the source `deep`: DINOv2's features, and our decoder of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from evgram._cache import memoize
from evgram._parallel import task_threads
from evgram.belief import Floats

CELLS = 4  # the decoder scores so many cells along each side of a patch
FINE = 16  # features of each cell
TILE, OVERLAP = 36, 4  # in patches; the time of attention grows with the square of a tile's area
MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of RGB, as DINOv2 was trained
DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
# Half precision doubles the speed on processors that have it, and is slow on the rest.
HALF = DEVICE.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@dataclass(frozen=True, eq=False)
class Backbone:
    network: Any
    fingerprint: str  # of the weights

    @staticmethod
    @lru_cache(maxsize=1)
    def load(name: str) -> "Backbone":
        """Load it from the Hugging Face Hub or a folder, without running any code from there."""
        transformers.logging.disable_progress_bar()
        try:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            if not config.model_type.startswith("dinov2"):
                raise ValueError(f"it is a {config.model_type}.")
            network = transformers.AutoModel.from_pretrained(
                name,
                config=config,
                use_safetensors=True,
                trust_remote_code=False,
                attn_implementation="sdpa",  # a config could name a kernel to download
                dtype=torch.float32,
            )
        except Exception as error:  # the hub and the decoders raise many kinds
            cause = str(error).strip().partition("\n")[0]
            raise OSError(f"{name}: cannot be loaded as a DINOv2 model: {cause}") from error
        # A sum does not depend on how a version of transformers names and orders the weights.
        bits = sum(int(weights.data.view(torch.int32).sum()) for weights in network.parameters())
        network.to(DEVICE, torch.bfloat16 if HALF else torch.float32)
        return Backbone(network, f"{bits % 2**64:016x}")

    def tokens(self, image: NDArray[np.uint8]) -> NDArray[np.int8]:
        """Three layers' features on a grid that spans the image: (rows, columns, features)."""
        with task_threads():  # the count of threads changes the rounding
            key = DEVICE.type, HALF, torch.get_num_threads(), self.fingerprint, image
            return memoize("dinov2", lambda: self._tokens(image), *key)

    @torch.inference_mode()
    def _tokens(self, image: NDArray[np.uint8]) -> NDArray[np.int8]:
        side, depth = self.network.config.patch_size, self.network.config.num_hidden_layers
        rows, columns = (round(n / side) for n in image.shape[:2])
        scaled = cv2.resize(image, (columns * side, rows * side), interpolation=cv2.INTER_CUBIC)
        pixels = torch.tensor((scaled / 255 - MEAN) / SPREAD).permute(2, 0, 1)
        pixels = pixels.to(self.network.dtype).to(DEVICE)
        total = torch.zeros(rows, columns, 3 * self.network.config.hidden_size)
        for top, down in _tiles(rows):
            for left, along in _tiles(columns):
                bottom, right = top + len(down), left + len(along)
                tile = pixels[None, :, top * side : bottom * side, left * side : right * side]
                layers = self.network(tile, output_hidden_states=True).hidden_states
                weight = torch.tensor(np.outer(down, along), dtype=torch.float32)
                kept = torch.stack([layers[depth * n // 4][0] for n in (2, 3, 4)], 1)
                kept = kept[-weight.numel() :].float().cpu()  # the patches come last
                kept = torch.layer_norm(kept, kept.shape[2:]).reshape(*weight.shape, -1)
                total[top:bottom, left:right] += kept * weight[..., None]
        return (32 * torch.asinh(2 * total)).round().clip(-127, 127).to(torch.int8).numpy()


def _tiles(length: int) -> list[tuple[int, NDArray[np.float64]]]:
    """Where each tile starts along one side, and its weights, which add up to 1 at every patch."""
    count = max(1, -(-(length - OVERLAP) // (TILE - OVERLAP)))
    width = -(-(length + OVERLAP * (count - 1)) // count)
    starts = np.linspace(0, length - width, count).round().astype(int)
    ramp = np.minimum(np.arange(width), np.arange(width)[::-1]) + 0.5
    cover = np.bincount((starts[:, None] + np.arange(width)).ravel(), np.tile(ramp, count))
    return [(int(start), ramp / cover[start : start + width]) for start in starts]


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
        """Rebuild a decoder from the arrays that `layers` gave."""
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
        ones = torch.ones_like(tokens[:, :1, :1], dtype=kind)
        kept = functional.dropout(ones, 0.25, self.training)
        x = (tokens.to(kind) - self.mean.to(kind)) * (kept / self.spread).to(kind)
        x = functional.gelu(self.squeeze(x.permute(0, 3, 1, 2)))
        x = x + functional.gelu(self.around(x))
        smooth = functional.interpolate(self.smooth(x), scale_factor=CELLS, mode="bilinear")
        colour = self.colour(4 * (pixels / 255).sqrt().permute(0, 3, 1, 2) - 2.2)
        cells = smooth[:, :FINE] + functional.pixel_shuffle(self.detail(x), CELLS) + colour
        return smooth[:, FINE:] + self.sharpen(cells)

    @torch.inference_mode()
    def probabilities(self, tokens: NDArray[np.int8], image: NDArray[np.uint8]) -> Floats:
        """The class probabilities of one image: (cell rows, cell columns, classes)."""
        inputs = (torch.tensor(x[None]) for x in (tokens, cell_pixels(image, tokens)))
        with task_threads():
            return self(*inputs)[0].softmax(0).permute(1, 2, 0).numpy()
