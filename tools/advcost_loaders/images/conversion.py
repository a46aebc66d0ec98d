"""From an opened image to upright 8-bit RGB. Each audit copies these functions into its ship.py."""

import numpy as np
from PIL import ExifTags, Image, ImageOps


def apply_orientation(file: Image.Image) -> Image.Image:
    """Pillow writes the other EXIF tags back, and fails on any that is mistyped, so they go."""
    image, exif, tag = file.copy(), Image.Exif(), ExifTags.Base.Orientation
    orientation = file.getexif().get(tag, 1)
    exif[tag] = int(orientation) if str(orientation) in set("12345678") else 1
    image.info = {key: value for key, value in image.info.items() if key == "transparency"}
    image.info["exif"] = exif.tobytes()
    return ImageOps.exif_transpose(image)


def convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no set range")
    if image.mode.startswith("I"):
        if (values := np.asarray(image)).min() < 0 or values.max() > 65535:
            raise ValueError("its pixels do not lie between 0 and 65,535")
        image = Image.fromarray(np.rint(values / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
