"""Running DINOv2 and our decoders of it. The small DINOv2 needs ONNX Runtime alone."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from evgram._cache import memoize
from evgram._parallel import cores, task_threads
from evgram.belief import Floats
from evgram.sources.things import CELLS

BACKBONE = "facebook/dinov2-small"
SMALL, WEIGHTS = "fffaecc7ab1d96d0", "model.safetensors"  # its `fingerprint`, and its file
GRAPHS = Path(__file__).parents[1] / "models"  # they hold no weights
TILE, OVERLAP = 36, 4  # in patches; the time of attention grows with the square of a tile's area
LEVELS = 63  # of a weight's size: with more, processors that lack VNNI would overflow
EXTRA = """Install evgram's extra: python -m pip install ".[deep]\""""

Image = NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Backbone:
    """A DINOv2, ready to run."""

    run: Callable[[Any], Floats]  # `Features.forward`
    patch: int  # its side in pixels
    fingerprint: str  # of the weights
    runner: str  # which changes the rounding

    def tokens(self, image: Image, zoom: float = 1.0) -> NDArray[np.int8]:
        """The features of a scaled image, on a grid that spans it: (rows, columns, features)."""
        size = [self.patch * max(round(n * zoom / self.patch), 1) for n in image.shape[1::-1]]
        method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
        scaled = np.asarray(cv2.resize(image, size, interpolation=method), np.uint8)
        with task_threads():
            key = self.runner, self.fingerprint, scaled
            return memoize("dinov2", lambda: self._tokens(scaled), *key)

    def _tokens(self, image: Image) -> NDArray[np.int8]:
        rows, columns = (n // self.patch for n in image.shape[:2])
        tiles = [
            (np.s_[top : top + len(down), left : left + len(along)], np.outer(down, along))
            for (top, down), (left, along) in product(_tiles(rows), _tiles(columns))
        ]
        patches = image.reshape(rows, self.patch, columns, self.patch, 3).swapaxes(1, 2)
        batch = np.stack([patches[place] for place, _ in tiles]).swapaxes(2, 3)
        found = self.run(batch.reshape(len(tiles), batch.shape[1] * self.patch, -1, 3))
        total = np.zeros((rows, columns, found.shape[2]), np.float32)
        for (place, weight), tokens in zip(tiles, found, strict=True):
            total[place] += tokens[-weight.size :].reshape(*weight.shape, -1) * weight[..., None]
        return (32 * np.arcsinh(2 * total)).round().clip(-127, 127).astype(np.int8)


def zoom_to(pixels: int, shape: tuple[int, ...]) -> float:
    """The scale that gives an image so many pixels. More than twice its size would show no more."""
    return min((pixels / shape[0] / shape[1]) ** 0.5, 2)


def _tiles(length: int) -> list[tuple[int, Floats]]:
    """Where each tile starts along one side, and its weights, which add up to 1 at every patch."""
    count = max(1, -(-(length - OVERLAP) // (TILE - OVERLAP)))
    width = -(-(length + OVERLAP * (count - 1)) // count)
    starts = np.linspace(0, length - width, count).round().astype(int)
    ramp = np.minimum(np.arange(width), np.arange(width)[::-1]) + 0.5
    cover = np.bincount((starts[:, None] + np.arange(width)).ravel(), np.tile(ramp, count))
    return [(int(x), (ramp / cover[x : x + width]).astype(np.float32)) for x in starts]


def device() -> str:
    """The torch device that the user has chosen, such as "cuda", or else nothing."""
    return os.environ.get("EVGRAM_DEVICE", "")


def need_torch(job: str) -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise ModuleNotFoundError(f"{job} needs torch and transformers. {EXTRA}")


def locate(backbone: str | Path) -> str:
    """A folder's absolute path, or else the name as it is."""
    folder = Path(backbone).expanduser()
    return str(folder.resolve() if folder.is_dir() else backbone)


def fingerprint(weights: Iterable[NDArray[Any]]) -> str:
    """A sum, so that it does not depend on how the weights are named and ordered."""
    return f"{sum(int(x.view(np.int32).sum(dtype=np.int64)) for x in weights) % 2**64:016x}"


def download() -> Path:
    """The small DINOv2's file in the cache of the Hugging Face Hub. It is fetched if missing."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(kept := try_to_load_from_cache(BACKBONE, WEIGHTS), str):
        return Path(kept)
    try:
        return Path(hf_hub_download(BACKBONE, WEIGHTS))
    except Exception as error:  # the hub raises many kinds
        raise OSError(
            f"The weights of {BACKBONE} could not be downloaded from the Hugging Face Hub "
            f"({_cause(error)}). Try again with a network, give a copy by --backbone FOLDER, or "
            "use --model kitti2015, which needs no download."
        ) from error


def load_backbone(name: str | Path) -> Backbone:
    """The DINOv2 in a folder or on the Hugging Face Hub."""
    return _load(locate(name), device())


@lru_cache(maxsize=1)
def _load(name: str, place: str) -> Backbone:
    file = download() if name == BACKBONE else Path(name, WEIGHTS)
    try:
        if not place and file.is_file() and (small := _small(file)):
            return small
        need_torch("EVGRAM_DEVICE" if place else f"A backbone other than {BACKBONE}")
        from evgram.sources.modules import Features

        network = Features(name)
        weights = fingerprint(one.data.numpy() for one in network.dinov2.parameters())
        run, patch = network.to(place or "cpu").run, network.dinov2.config.patch_size
        return Backbone(run, patch, weights, f"torch on {place}")
    except ModuleNotFoundError:
        raise
    except Exception as error:  # the hub and the decoders raise many kinds
        raise OSError(f"{name}: cannot be loaded as a DINOv2 model: {_cause(error)}") from error


def _small(file: Path) -> Backbone | None:
    """The shipped graph with these weights, if they are those that it was made for."""
    from onnxruntime import OrtValue
    from safetensors.numpy import load_file

    if fingerprint((weights := load_file(file)).values()) != SMALL:
        return None
    named = for_graph(weights)
    values = [OrtValue.ortvalue_from_numpy(x) for x in named.values()]

    @lru_cache(maxsize=1)
    def session(threads: int) -> Any:
        return _session("dinov2-small", threads, dict(zip(named, values, strict=True)))

    def run(tiles: Image) -> Floats:  # one at a time, they are rounded less and need less memory
        return np.vstack([session(cores()).run(None, {"tiles": x[None]})[0] for x in tiles])

    return Backbone(run, 14, SMALL, "onnx")


def for_graph(weights: Mapping[str, Floats]) -> dict[str, NDArray[Any]]:
    """A checkpoint's weights as the graph takes them.

    A matrix is (inputs, outputs), in whole numbers with a scale for each output. That is four
    times as quick. The first block is not rounded, because it would make half of the error.
    """
    named: dict[str, NDArray[Any]] = {}
    for name, x in weights.items():
        if x.ndim == 2 and name.startswith("encoder"):
            if ".0." not in name:
                named[f"{name}.scale"] = scale = np.maximum(x.max(1), -x.min(1)) / LEVELS
                x = np.rint(x / scale[:, None]).astype(np.int8)
            x = np.asarray(cv2.transpose(x))
        if "mask_token" not in name and not name.startswith("layernorm"):  # those are not used
            named[name] = x
    return named


def _session(graph: str, threads: int, weights: Mapping[str, Any] | None = None) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if weights:
        options.add_external_initializers([*weights], [*weights.values()])
    return onnxruntime.InferenceSession(GRAPHS / f"{graph}.onnx", options, ["CPUExecutionProvider"])


_decoder = lru_cache(maxsize=1)(_session)


def decode(layers: Mapping[str, Floats], tokens: NDArray[np.int8], pixels: Image) -> Floats:
    """`Decoder.forward` with these weights, on one image: (outputs, cell rows, cell columns)."""
    inputs = {name: x.astype(np.float32) for name, x in layers.items()}
    images = {"tokens": tokens[None], "pixels": pixels[None]}
    return _decoder("decoder", cores()).run(None, inputs | images)[0][0]


def cell_pixels(image: Image, tokens: NDArray[np.int8]) -> Image:
    """The image at two pixels to a cell's side."""
    size = 2 * CELLS * tokens.shape[1], 2 * CELLS * tokens.shape[0]
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
