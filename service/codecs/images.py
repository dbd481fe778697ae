"""A JPEG or PNG as the input of a vision model."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

import runtime
from service.errors import bad_request, invalid_input, too_large
from service.inference.call import Array, Target
from service.inference.tensors import is_quantized, quantized

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}

# The service has a limit of its own, checked before anything is decoded.
Image.MAX_IMAGE_PIXELS = None


class _Layout(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool = False


def read_image(
    content: bytes, target: Target, name: str, mean: Sequence[float] | None, std: Sequence[float] | None, limit: int
) -> Array:
    """Upright, in the model's colours, stretched to its size and normalised."""
    tensor = target.signature.inputs[name]
    if tensor.dtype.hasobject:  # The model decodes the file itself.
        return np.array([content], object)
    layout = _layout(name, tensor)
    pixels = _pixels(content, layout, limit)
    if (mean is None) != (std is None):
        raise invalid_input("give both mean and std, or neither")
    if mean is not None and std is not None:
        values = _normalized(pixels, np.array(mean), np.array(std), name, tensor)
    elif tensor.type == "uint8":
        values = pixels
    elif tensor in target.annotations.normalization:
        values = _normalized(pixels, *target.annotations.normalization[tensor], name, tensor)
    elif tensor.type == "int8":
        values = pixels.astype(np.int16) - 128
    elif tensor.dtype.kind in "iu" and not is_quantized(tensor):
        values = pixels
    else:
        raise invalid_input(
            f'input "{name}" is {tensor.type} and the model does not say how to scale pixels; give mean and std for '
            "(pixel - mean) / std, such as ?mean=127.5&std=127.5 for -1 to 1, or ?mean=0&std=255 for 0 to 1"
        )
    if layout.channels_first:
        values = values.transpose(2, 0, 1)
    return values[..., 0] if _is_plain_grey(tensor.shape_signature) else values


def _is_plain_grey(shape: tuple[int, ...]) -> bool:
    """[height, width] or [rows, height, width], with no axis for channels."""
    return len(shape) == 2 or (len(shape) == 3 and shape[0] in (1, -1) and shape[2] not in _MODES)


def _layout(name: str, tensor: runtime.Tensor) -> _Layout:
    shape = tensor.shape_signature
    if _is_plain_grey(shape):
        is_feature_rows = len(shape) == 2 and shape[0] == -1
        if shape[-2] not in (0, 1) and shape[-1] and not is_feature_rows:
            return _Layout(shape[-2], shape[-1], 1)
    elif 0 not in shape and (len(shape) == 3 or (len(shape) == 4 and shape[0] in (1, -1))):
        first, middle, last = shape[-3:]
        if last in _MODES:
            return _Layout(first, middle, last)
        if first in _MODES:
            return _Layout(middle, last, first, channels_first=True)
    raise invalid_input(f'input "{name}" has shape {list(shape)}, which is not that of an image; send a tensor')


def _pixels(content: bytes, layout: _Layout, limit: int) -> Array:
    try:
        with Image.open(io.BytesIO(content), formats=("JPEG", "PNG")) as file:
            for height, width in ((file.height, file.width), (max(layout.height, 1), max(layout.width, 1))):
                if height * width > limit:
                    raise too_large(f"an image of {width} by {height} pixels", limit, "TFLSERVE_MAX_IMAGE_PIXELS")
            if min(layout.height, layout.width) > 0:
                # JPEG can decode at a fraction of its size. Four times the target leaves the result all but the same.
                side = 4 * max(layout.height, layout.width)
                file.draft(None, (side, side))
            image = _in_mode(ImageOps.exif_transpose(file), _MODES[layout.channels])
    except UnidentifiedImageError:
        raise bad_request("the body is not a JPEG or a PNG") from None
    except (OSError, ValueError, SyntaxError, TypeError, EOFError) as error:
        raise bad_request(f"the image is damaged: {error}") from None
    size = (layout.width if layout.width > 0 else image.width, layout.height if layout.height > 0 else image.height)
    return np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.BILINEAR)))


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which a plain conversion would clip.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _normalized(pixels: Array, mean: Array, std: Array, name: str, tensor: runtime.Tensor) -> Array:
    channels = pixels.shape[-1]
    if not {mean.size, std.size} <= {1, channels} or not std.all():
        raise invalid_input(f"mean and std each take one number, or one for each of {channels} channels; std is not 0")
    with np.errstate(all="ignore"):
        values: Array = (pixels - mean.astype(np.float32)) / std.astype(np.float32)
    return quantized(name, values, tensor) if is_quantized(tensor) else values
