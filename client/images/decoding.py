"""Files as float32 pixels in [0, 1]. What is past a limit is refused from its header."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from fedquilt.client.images.files import (
    DICOM_SUFFIXES,
    TOO_MANY_PIXELS,
    Unreadable,
    array_header,
    as_unreadable,
    in_archive,
    is_dicom,
    naming,
    open_array,
    require_pixels,
    require_plain,
    require_volume,
    slices_of,
)
from fedquilt.shared_models.extras import require_extra

FORMATS = ("JPEG", "PNG", "TIFF")
BIT_DEPTHS = (1, 8, 10, 12, 14, 16)
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")


def read_image(path: Path) -> np.ndarray:
    """An image, upright. [channels, height, width], with one channel if it is grey and otherwise three."""
    inverted = False
    with as_unreadable():
        if _is_array(path):
            samples = np.atleast_3d(_array(path, _require_image))
        elif path.suffix.lower() in DICOM_SUFFIXES:
            require_extra("imaging")
            from fedquilt.client.images.dicom import read_dicom

            samples, inverted = read_dicom(path)
        else:
            samples = _samples(path)
        pixels = _unit(np.moveaxis(samples, -1, 0))
    return 1 - pixels if inverted else pixels


def read_volume(path: Path) -> np.ndarray:
    """A grey volume, scaled as a whole. [slices, height, width]"""
    with as_unreadable():
        if _is_array(path):
            return _unit(_array(path, require_volume))
        paths = slices_of(path) if path.is_dir() else [path]
        if path.is_dir() and not is_dicom(paths[0]):
            return _unit(_stacked(paths))
        require_extra("imaging")
        from fedquilt.client.images.dicom import read_series
        from fedquilt.client.images.nifti import read_nifti

        if not is_dicom(paths[0]):
            require_plain(path)
            return _unit(read_nifti(path))
        samples, inverted = read_series(paths)
        return 1 - _unit(samples) if inverted else _unit(samples)


def _unit(samples: np.ndarray) -> np.ndarray:
    """Counts are divided by the top of the least bit depth that holds them, as 12 bits are often saved in 16.

    Fractions in [0, 1] stay as they are. Anything else, such as Hounsfield units, is stretched to [0, 1].
    """
    pixels = samples.astype(np.float32, order="C")
    low, high = float(pixels.min()), float(pixels.max())
    if not math.isfinite(low + high):
        raise Unreadable("holds values that are NaN or infinite")
    counts = samples.dtype.kind != "f" or high <= 1 or all((part == np.rint(part)).all() for part in pixels)
    if counts and low >= 0 and high < 2 ** BIT_DEPTHS[-1]:
        pixels /= next(2**bits - 1 for bits in BIT_DEPTHS if high < 2**bits)
    else:
        pixels -= low
        pixels /= high - low or 1
    return pixels.clip(0, 1, out=pixels)


@contextmanager
def _open(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Given a path and not a file, Pillow maps a plain TIFF into memory, and garbles a turned one."""
    require_plain(path)
    try:
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
            yield image
    except Image.DecompressionBombError as error:
        raise Unreadable(TOO_MANY_PIXELS) from error
    except UnidentifiedImageError as error:
        raise Unreadable("is damaged, or is not a JPEG, PNG or TIFF image") from error


def _samples(path: Path) -> np.ndarray:
    """An image's values at their full depth, over black where it is transparent. [height, width, channels]"""
    with _open(path) as image:
        require_pixels(math.prod(image.size))
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            _require_simple(image)
        deep = any(_DEEP_COLOUR.fullmatch(_raw_mode(tile.args)) for tile in image.tile)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "F" or image.mode.startswith("I"):
            return np.asarray(image)[..., None]
        if image.has_transparency_data:
            samples, alpha = np.split(np.asarray(image.convert("RGBA")), [3], axis=-1)
        else:
            samples, alpha = (
                np.atleast_3d(np.asarray(image.convert("L" if image.mode == "L" else "RGB"))),
                None,
            )
    if deep:
        samples = samples.astype(np.uint16) << 8 | _low_bytes(path)
    if alpha is not None:
        samples = (samples.astype(np.uint32) * alpha // 255).astype(samples.dtype)
    return samples[..., :1] if (samples == samples[..., :1]).all() else samples


def _require_simple(image: TiffImagePlugin.TiffImageFile) -> None:
    """Refuse the TIFFs of which Pillow gives only a part, or the wrong values."""
    if image.is_animated:
        raise Unreadable("has several pages, where one image is expected")
    tags = image.tag_v2
    if max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8:
        if tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2 and len(image.getbands()) > 1:
            raise Unreadable("keeps 16-bit colours in separate planes. Save it as PNG")
        if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:
            raise Unreadable("is deeper than 8 bits, with zero for white. Save it as PNG")


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _low_bytes(path: Path) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour. Told the opposite byte order, it gives the low one."""
    with _open(path) as image:
        for index, tile in enumerate(image.tile):
            mode = _raw_mode(tile.args)
            big = mode[-1] == "B" or (mode[-1] == "N" and not np.little_endian)
            swapped = mode[:-1] + ("L" if big else "B")
            arguments = (swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
            image.tile[index] = tile._replace(args=arguments)
        return np.asarray(ImageOps.exif_transpose(image))[..., :3]


def _stacked(slices: list[Path]) -> np.ndarray:
    with naming(slices[0]), _open(slices[0]) as image:
        shape = (len(slices), *image.size)
    require_volume(shape)
    planes: list[np.ndarray] = []
    for path in slices:
        with naming(path):
            samples = _samples(path)
            planes.append(
                samples[..., 0] if samples.shape[-1] == 1 else samples.mean(-1).astype(samples.dtype)
            )
            if (planes[-1].shape, planes[-1].dtype) != (planes[0].shape, planes[0].dtype):
                raise Unreadable(f"differs from {slices[0].name} in size or bit depth")
    return np.stack(planes)


def _is_array(path: Path) -> bool:
    return in_archive(path) or (path.suffix.lower() in (".npy", ".npz") and not path.is_dir())


def _require_image(shape: tuple[int, ...]) -> None:
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)) or 0 in shape:
        raise Unreadable(f"has the shape {shape}, where (height, width) or (height, width, 3) is expected")
    require_pixels(shape[0] * shape[1])


def _array(path: Path, require: Callable[[tuple[int, ...]], None]) -> np.ndarray:
    with open_array(path) as file:
        shape, dtype = array_header(file)
        if dtype.kind not in "buif":
            raise Unreadable("holds something other than real numbers")
        require(shape)
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
