"""Image files and arrays, as upright 8-bit pictures of one size."""

import io
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import ColonnadeError, missing_extra
from colonnade.tables import limits
from colonnade.tables.parse.media import Content, TooLargeError, UnreadableError

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows more, but hands some of them to other programs.
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")
ORIENTATION, ON_ITS_SIDE = 0x0112, (5, 6, 7, 8)  # EXIF's tag, and its values that swap height and width.
BICUBIC = 3
_filtering = threading.Lock()  # The filters of warnings belong to the whole process.


@cache
def pillow() -> Any:
    """Return the module `PIL.Image`, or raise an error that says how to install it."""
    try:
        from PIL import Image
    except ImportError:
        raise missing_extra("vision", "An image column") from None
    Image.init()
    return Image


@dataclass(frozen=True)
class PictureShape:
    """The shape that pictures are brought to, and how."""

    channels: int
    height: int
    width: int
    scales: bool = True  # Else a picture is cut or padded with black, around its centre.
    # How much is kept of the largest central part with these proportions. None stretches the whole picture.
    share: float | None = None
    resample: int = BICUBIC  # Pillow's number for the filter.

    def pixels(self, picture: "Image") -> NDArray[np.uint8]:
        """Return the picture, upright and brought to this shape, as `[channels, height, width]` bytes."""
        picture = _upright(picture)
        if self.channels == 1:
            picture = picture.convert("L")
        size, (width, height) = (self.width, self.height), picture.size
        if not self.scales:
            left, top = (width - self.width) // 2, (height - self.height) // 2
            picture = picture.crop((left, top, left + self.width, top + self.height))
        else:
            picture = picture.resize(size, self.resample, self._box(width, height), reducing_gap=3.0)
        planes = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
        return np.broadcast_to(planes, (self.channels, self.height, self.width))

    def _box(self, width: int, height: int) -> tuple[float, float, float, float] | None:
        if self.share is None:
            return None
        zoom = self.share * min(width / self.width, height / self.height)
        left, top = max(width - zoom * self.width, 0) / 2, max(height - zoom * self.height, 0) / 2
        return left, top, width - left, height - top


@contextmanager
def picture_of(content: Content) -> Iterator["Image"]:
    """Open a file or an array as a Pillow image, which is decoded only when its pixels are asked for.

    A failure within the block is raised as an `UnreadableError`.
    """
    library = pillow()
    too_large = TooLargeError(f"has more pixels than the limit of {limits.MAX_PIXELS:,}. Scale it down.")
    try:
        picture = _from_array(content) if isinstance(content, np.ndarray) else _opened(content)
        if (pixels := picture.width * picture.height) > limits.MAX_PIXELS:
            raise too_large
        # A TIFF warns again when it is decoded.
        with _unwarned() if pixels > (library.MAX_IMAGE_PIXELS or pixels) else nullcontext():
            yield picture
    except library.DecompressionBombError:
        raise too_large from None
    except library.UnidentifiedImageError:
        raise UnreadableError("not an image in a known format") from None
    except (UnreadableError, TooLargeError, ColonnadeError, MemoryError):
        raise
    except Exception:  # Each of Pillow's decoders fails in its own way.
        raise UnreadableError("the image is damaged or cut short") from None


@contextmanager
def _unwarned() -> Iterator[None]:
    """Silence Pillow's warning of large images, which it gives for sizes within our own limit."""
    with _filtering, warnings.catch_warnings(action="ignore", category=pillow().DecompressionBombWarning):
        yield


def _opened(file: Any) -> "Image":
    with _unwarned():
        return pillow().open(file, formats=[name for name in FORMATS if name in pillow().OPEN])


def shape_of(picture: "Image") -> tuple[int, int, int]:
    """Return the channels, height and width that the picture will have once it is upright."""
    turned = picture.format != "TIFF" and picture.getexif().get(ORIENTATION) in ON_ITS_SIDE  # TIFF's size is.
    height, width = picture.size if turned else picture.size[::-1]
    return 1 if _is_grey(picture) else 3, height, width


def check(picture: "Image") -> None:
    """Fail if it can't be decoded. A JPEG is tried at an eighth of its size, which is quicker."""
    picture.draft(None, (1, 1))
    _upright(picture)


def _is_grey(picture: "Image") -> bool:
    return picture.mode in ("1", "L", "LA", "La", "F") or picture.mode.startswith("I")


def _eight_bit(values: NDArray[Any]) -> NDArray[np.uint8]:
    if values.dtype == np.uint8:
        return values
    top = float(values.max())
    if not (values.min() >= 0 and top < 2**16):
        raise UnreadableError("its values are not all between 0 and 65,535")
    if top > 255 or (values.dtype.kind == "u" and values.itemsize == 2):
        full = 65_535
    else:
        full = 1 if top <= 1 and values.dtype.kind in "bf" else 255
    return np.rint(values * np.float32(255 / full)).astype(np.uint8)


def _from_array(array: NDArray[Any]) -> "Image":
    if array.ndim == 3 and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    if array.ndim not in (2, 3) or not array.size or np.atleast_3d(array).shape[2] > 4:
        raise UnreadableError("its shape is not [height, width], with up to 4 channels first or last")
    return pillow().fromarray(_eight_bit(array[..., 0] if array.shape[2:] == (1,) else array))


def _upright(picture: "Image") -> "Image":
    """Return the picture turned as its EXIF says, in mode L or RGB, with white behind transparency."""
    from PIL import ImageOps

    picture.load()
    if picture.getexif().get(ORIENTATION, 1) != 1:
        picture = ImageOps.exif_transpose(picture)
    if picture.mode == "F" or picture.mode.startswith("I"):
        return _from_array(np.asarray(picture))
    mode = "L" if _is_grey(picture) else "RGB"
    if picture.has_transparency_data:
        white = pillow().new("RGBA", picture.size, "white")
        picture = pillow().alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)


def is_picture(value: object) -> bool:
    """Return whether the value is a Pillow image, without importing Pillow."""
    # Whoever holds one has imported Pillow.
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def as_png(picture: "Image") -> bytes:
    """Return the picture as the bytes of a PNG file. A broken picture gives a broken file."""
    file = io.BytesIO()
    try:
        _upright(picture).save(file, "PNG", compress_level=1, exif=b"")
    except (OSError, ValueError, SyntaxError, UnreadableError):
        return b"\x89PNG"
    return file.getvalue()
