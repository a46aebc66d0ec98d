"""From an image file to the pixels that a model sees."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from advcost_loaders.images.conversion import apply_orientation, convert_to_rgb
from advcost_loaders.images.listing import get_formats

Pixels = NDArray[np.uint8]
MAX_PIXEL_COUNT, MAX_ASPECT_RATIO = 80_000_000, 100
IS_16_BIT = "had 16 bits"  # a key of an opened image's `info`


class UnreadableError(ValueError):
    def __init__(self, path: Path | str, cause: str = "") -> None:
        super().__init__(f"Cannot read the image {path}: {cause}" if cause else path)
        self.cause = cause


def open_image(path: Path) -> Image.Image:
    """Upright 8-bit RGB, with any transparency laid over white."""
    try:
        # Given a path, Pillow maps the file into memory, and garbles a rotated TIFF.
        with open(path, "rb") as stream, Image.open(stream, formats=get_formats()) as file:
            if file.width * file.height > MAX_PIXEL_COUNT:
                raise ValueError(f"it has more than {MAX_PIXEL_COUNT:,} pixels")
            is_16_bit = file.mode.startswith("I") or any(
                ";16" in str(tile[3]) for tile in file.tile
            )
            image = convert_to_rgb(apply_orientation(file))
    except Image.UnidentifiedImageError:
        raise UnreadableError(path, "it is no image that Pillow opens") from None
    except Exception as error:  # each of Pillow's decoders has errors of its own
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableError(path, cause) from None
    image.info = {IS_16_BIT: is_16_bit}
    return image


@dataclass(frozen=True)
class Preprocessing:
    """A library's own resize and crop, as `steps` on a Pillow image. `code` builds that list.

    With no `mean` and `std`, the network normalises its input itself.
    """

    steps: tuple[Callable[[Image.Image], Image.Image], ...] = ()
    code: str = "[]"
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None

    @classmethod
    def from_centre_crop(cls, side: int, crop: float = 1.0, mode: str = "bicubic") -> Self:
        """A resize of the short side to side / crop, then the central square."""
        from torchvision.transforms import CenterCrop, InterpolationMode, Resize

        short_side = int(side / crop + 1e-6)
        return cls(
            (Resize(short_side, InterpolationMode(mode)), CenterCrop(side)),
            f"[T.Resize({short_side}, T.InterpolationMode({mode!r})), T.CenterCrop({side})]",
        )

    @classmethod
    def from_timm(cls, config: dict[str, Any]) -> Self:
        """Without its last two steps, which make a tensor and normalise it."""
        from timm.data import create_transform

        arguments = "".join(f"    {name}={value!r},\n" for name, value in config.items())
        code = f"timm.data.create_transform(\n{arguments}).transforms[:-2]"
        return cls(
            tuple(create_transform(**config).transforms[:-2]), code, config["mean"], config["std"]
        )

    def open_image(self, path: Path) -> Image.Image:
        """A strip is refused, as a resize would enlarge all of it to keep a few pixels."""
        image = open_image(path)
        if self.steps and max(image.size) > MAX_ASPECT_RATIO * min(image.size):
            raise UnreadableError(path, f"it is a strip of {image.width} by {image.height} pixels")
        return image

    def __call__(self, image: Image.Image) -> Image.Image:
        for step in self.steps:
            image = step(image)
        return image


def count_cores() -> int:
    """The host's cores per process. torch's own count is 1 under torchrun, whatever the host."""
    if "LOCAL_WORLD_SIZE" not in os.environ:
        return torch.get_num_threads()
    return max((os.cpu_count() or 1) // int(os.environ["LOCAL_WORLD_SIZE"]), 1)


def decode_images(paths: Sequence[Path] | NDArray[Any], preprocessing: Preprocessing) -> Pixels:
    def read_pixels(path: Path) -> Pixels:
        return np.asarray(preprocessing(preprocessing.open_image(path)))

    with ThreadPoolExecutor(count_cores()) as pool:
        return np.stack(list(pool.map(read_pixels, paths)))
