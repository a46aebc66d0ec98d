"""The one reader of labelled image files: they are listed, validated once, and then streamed."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from advcost_loaders.images.image_file import IS_16_BIT, Preprocessing, UnreadableError, count_cores
from advcost_loaders.images.label_table import list_table
from advcost_loaders.images.listing import Listing, list_class_directories
from advcost_loaders.schema import MAX_IMAGE_SIDE

MIN_16_BIT_PEAK = 65  # of 255: the maximum of 14-bit data. That of 12-bit data is far lower.


def list_images(
    source: Path,
    image_column: str | None = None,
    label_column: str | None = None,
    image_directory: Path | None = None,
) -> Listing:
    """From a directory of class directories, or from a table."""
    if source.is_file():
        return list_table(source, image_column, label_column, image_directory)
    if source.is_dir() and (image_column or label_column or image_directory):
        raise ValueError(f"{source} is a directory. Columns and --image-folder are for a table.")
    return list_class_directories(source)


def remove_unreadable(listing: Listing, preprocessing: Preprocessing) -> Listing:
    """Unless `preprocessing` resizes them, the readable images must also share one size."""
    sizes, errors, peaks = set(), dict[Path, str](), dict[Path, int]()

    def inspect_image(path: Path) -> None:
        try:
            image = preprocessing.open_image(path)
        except UnreadableError as error:
            errors[path] = error.cause
            return
        sizes.add(image.size)
        if image.info[IS_16_BIT]:
            peaks[path] = int(np.asarray(image).max())

    paths = listing.paths
    with ThreadPoolExecutor(min(count_cores(), 4)) as pool:
        list(tqdm(pool.map(inspect_image, paths), "read images", len(paths), delay=2))
    if is_too_dark := max(peaks.values(), default=255) < MIN_16_BIT_PEAK:
        cause = "the 16-bit files hold data of 14 bits or fewer. Stretch it to 65,535"
        errors |= dict.fromkeys(peaks, cause)
    unreadable = [
        f"{listing.format_path(path)}: {errors[path]}" for path in paths if path in errors
    ]
    if len(unreadable) == len(paths) or (is_too_dark and 2 * len(unreadable) > len(paths)):
        raise ValueError(f"The images cannot be used. {[*unreadable, *listing.ignored][0]}.")
    if not preprocessing.steps and (len(sizes) > 1 or max(max(sizes)) > MAX_IMAGE_SIDE):
        raise ValueError(
            f"The images run from {min(sizes)} to {max(sizes)} pixels. "
            "Give --size, the side that the model takes."
        )
    names = [name for path, name in zip(paths, listing.names, strict=True) if path not in errors]
    paths = [path for path in paths if path not in errors]
    return replace(listing, paths=paths, names=names, unreadable=unreadable)
