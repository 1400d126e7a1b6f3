"""Telling pictures from state by their name and shape, and decoding one when it is asked for."""

import io
import math
import re
from collections.abc import Callable, Sequence

import numpy as np

#: Loads the picture of a row.
Loader = Callable[[int], np.ndarray]

_MOST_VALUES, _LEAST_SIDE = 2000, 16
_NAME = re.compile(r"image|img|rgb|depth|pixel|segmentation|point_?cloud", re.IGNORECASE)
_FILE = re.compile(r"\.(png|jpe?g|bmp|tiff?|webp|exr|mp4)\s*$", re.IGNORECASE)
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")


def is_picture(name: str, shape: Sequence[int]) -> bool:
    """Whether one step's array is a picture, a depth map or as large as one."""
    if math.prod(shape) > _MOST_VALUES:
        return True
    sides = sorted(side for side in shape if side > 1)
    return len(sides) > 1 and (sides[-2] >= _LEAST_SIDE or bool(_NAME.search(name)))


def is_encoded(cell: object) -> bool:
    """Whether a cell holds a PNG or a JPEG, by itself or as Hugging Face data sets wrap one."""
    if isinstance(cell, dict):
        return cell.keys() == {"bytes", "path"}
    return isinstance(cell, bytes) and cell.startswith(_SIGNATURES)


def names_picture(cell: object) -> bool:
    """Whether a cell holds the name of a picture's file."""
    return isinstance(cell, str) and bool(_FILE.search(cell))


def as_picture(cell: object) -> np.ndarray:
    """Return the pixels of a cell, which may be encoded."""
    from PIL import Image

    cell = cell["bytes"] if isinstance(cell, dict) else cell
    if isinstance(cell, bytes):
        return np.array(Image.open(io.BytesIO(cell), formats=["JPEG", "PNG"]))
    return np.array(cell)
