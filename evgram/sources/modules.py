"""The networks of the source `deep`, as torch defines them.

`tools/export_networks.py` turns them into the graphs that ONNX Runtime runs without torch.
"""

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from evgram.belief import Floats
from evgram.sources.things import CELLS

MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of RGB, as DINOv2 was trained


class Features(nn.Module):
    """A DINOv2 that gives the patches' features halfway through, at three quarters, and last."""

    def __init__(self, name: str) -> None:
        """Load it from the Hugging Face Hub or a folder, without running any code from there."""
        super().__init__()
        transformers.logging.disable_progress_bar()
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if not config.model_type.startswith("dinov2"):
            raise ValueError(f"it is a {config.model_type}.")
        self.dinov2 = transformers.AutoModel.from_pretrained(
            name,
            config=config,
            use_safetensors=True,
            trust_remote_code=False,
            attn_implementation="sdpa",  # a config could name a kernel to download
            dtype=torch.float32,
        )
        self.mean, self.spread = (
            nn.Buffer(255 * torch.tensor(x)[:, None, None]) for x in (MEAN, SPREAD)
        )
        self.eval()

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        """From RGB (tiles, rows, columns, 3) to (tiles, tokens, features), the patches last."""
        pixels = (tiles.permute(0, 3, 1, 2).float() - self.mean) / self.spread
        layers = self.dinov2(pixels, output_hidden_states=True).hidden_states
        kept = torch.stack([layers[(len(layers) - 1) * n // 4] for n in (2, 3, 4)], 2)
        return torch.layer_norm(kept, kept.shape[3:]).flatten(2)

    @torch.inference_mode()
    def run(self, tiles: NDArray[np.uint8]) -> Floats:
        return self(torch.tensor(tiles, device=self.mean.device)).cpu().numpy()


class Decoder(nn.Module):
    """Reads each patch with those up to seven away, and gives outputs for the cells inside it.

    A pole is thinner than a patch, so the cells also read their own pixels. The graph takes the
    weights as inputs, so `forward` must not depend on any of the sizes.
    """

    def __init__(self, features: int, units: int, fine: int, outputs: int) -> None:
        super().__init__()
        self.mean, self.spread = (nn.Buffer(torch.ones(features)) for _ in range(2))
        self.squeeze = nn.Conv2d(features, units, 1)
        self.around = nn.Conv2d(units, units, 3, padding=1, padding_mode="replicate")
        self.wider = nn.Conv2d(units, units, 3, padding=2, dilation=2)
        self.widest = nn.Conv2d(units, units, 3, padding=4, dilation=4)
        self.smooth = nn.Conv2d(units, outputs, 1)
        self.blend = nn.Conv2d(units, fine, 1)
        self.detail = nn.Conv2d(units, fine * CELLS**2, 1)
        self.colour = nn.Conv2d(3, fine, 4, stride=2, padding=1)
        self.sharpen = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(fine, fine, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(fine, outputs, 3, padding=1),
        )

    def layers(self) -> dict[str, Floats]:
        return {name: x.cpu().numpy().astype(np.float16) for name, x in self.state_dict().items()}

    def forward(self, tokens: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
        """From (images, rows, columns, n) each, to (images, outputs, cell rows, cell columns)."""
        kind = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        x = (tokens.to(kind) - self.mean.to(kind)) / self.spread.to(kind)
        x = functional.dropout2d(x.permute(0, 3, 1, 2), 0.25, self.training)
        x = functional.gelu(self.squeeze(x))
        for layer in self.around, self.wider, self.widest:
            x = x + functional.gelu(layer(x))
        smooth, blend = (
            functional.interpolate(layer(x), scale_factor=CELLS, mode="bilinear")
            for layer in (self.smooth, self.blend)
        )
        colour = self.colour(4 * (pixels.float() / 255).sqrt().permute(0, 3, 1, 2) - 2.2)
        return smooth + self.sharpen(
            blend + functional.pixel_shuffle(self.detail(x), CELLS) + colour
        )
