"""The `image` type."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from colonnade.features.notes import Notes
from colonnade.features.types.media import Cell, Cells, Media, Shapes, Strategy
from colonnade.registry import register_feature_type
from colonnade.system import hub
from colonnade.tables.parse import pictures
from colonnade.tables.parse.media import Content
from colonnade.tables.parse.pictures import PictureShape

MAX_SIDE, MAX_INFERRED_SIDE = 4096, 64
GREY = 128
Side = Annotated[
    int | None,
    Field(gt=0, le=MAX_SIDE, description=f"Default: the median image's, scaled to fit {MAX_INFERRED_SIDE}."),
]


@register_feature_type("image")
class Image(Media):
    """A picture: its path, its file's bytes or an array. Encodes to `[channels, height, width]` bytes."""

    input_defaults = {"encoder": "stacked_cnn"}  # noqa: RUF012
    family = "image"
    cell_bytes = 2**14

    def __init__(
        self,
        missing_value_strategy: Strategy = "auto",
        height: Side = None,
        width: Side = None,
        num_channels: Annotated[
            Literal[1, 3] | None, Field(description="Default: 1 if all are grey.")
        ] = None,
        resize_method: Annotated[
            Literal["auto", "interpolate", "crop_or_pad"],
            Field(description="auto: interpolate, or as the pretrained model was trained."),
        ] = "auto",
        pretrained_model_name_or_path: Annotated[
            str | None, Field(description="A model whose way to prepare images is followed.")
        ] = None,
    ) -> None:
        self.missing_value_strategy = missing_value_strategy
        self.height, self.width, self.channels = height, width, num_channels
        self.resize_method, self.pretrained = resize_method, pretrained_model_name_or_path
        self.frame: PictureShape | None = None
        # For each channel or for all: what an encoder subtracts from values of 0 to 1, and divides them by.
        self.mean, self.spread = [0.5], [0.5]

    @property
    def shape(self) -> tuple[int, int, int]:
        """The channels, height and width that every picture is brought to, once the feature is fitted."""
        assert self.frame is not None
        return self.frame.channels, self.frame.height, self.frame.width

    def read(self, content: Content) -> Cell:
        with pictures.picture_of(content) as picture:
            shape = pictures.shape_of(picture)
            if self.frame is not None:
                return Cell(shape, self.frame.pixels(picture))
            pictures.check(picture)
        return Cell(shape)

    def statistics(self) -> Shapes:
        return Shapes(3)

    def fit(self, statistics: Shapes, from_text: bool) -> None:
        self.check_readable(statistics)
        if self.pretrained:
            usual, self.mean, self.spread = _pretrained(self.pretrained)
        elif statistics.readable:
            usual = PictureShape(max(statistics.sizes[0]), statistics.median(1), statistics.median(2))
        else:
            usual = PictureShape(1, 1, 1)
        if self.height or self.width:
            zoom = self.height / usual.height if self.height else (self.width or 0) / usual.width
        else:
            zoom = 1 if self.pretrained else min(1, MAX_INFERRED_SIDE / max(usual.height, usual.width))
        height, width = (min(max(round(side * zoom), 1), MAX_SIDE) for side in (usual.height, usual.width))
        frame = replace(
            usual,
            channels=self.channels or usual.channels,
            height=self.height or height,
            width=self.width or width,
            scales=self.resize_method != "crop_or_pad",
            share=usual.share if self.resize_method == "auto" else None,
        )
        self._adopt(frame)

    def _adopt(self, frame: PictureShape) -> None:
        self.frame, self.cell_bytes = frame, 4 * frame.channels * frame.height * frame.width  # As floats.

    def state(self) -> dict[str, Any]:
        assert self.frame is not None
        return {"frame": asdict(self.frame), "mean": self.mean, "spread": self.spread}

    def load_state(self, state: dict[str, Any]) -> None:
        self._adopt(PictureShape(**state["frame"]))
        self.mean, self.spread = state["mean"], state["spread"]

    def encode(self, cells: Cells, notes: Notes) -> NDArray[np.uint8]:
        pixels = np.empty((len(cells), *self.shape), np.uint8)
        for row, cell in zip(pixels, cells, strict=True):
            row[:] = GREY if cell.values is None else cell.values
        return pixels

    def synthesize(self, signal: NDArray[np.float64], random: np.random.Generator) -> list[bytes]:
        """Return PNG files of noise that is brighter for a higher signal."""
        grids = GREY + 35 * signal[:, None, None] + random.normal(0, 8, (len(signal), 12, 12))
        return [
            pictures.as_png(pictures.pillow().fromarray(grid)) for grid in grids.clip(0, 255).astype(np.uint8)
        ]


def _pretrained(name: str) -> tuple[PictureShape, list[float], list[float]]:
    """The frame, mean and spread of a model's image processor."""
    path = hub.located(name)
    pictures.pillow()
    if not (
        hub.model_file(name, "preprocessor_config.json") or hub.model_file(name, "processor_config.json")
    ):
        raise hub.refused(name, "is not an image model: it has no preprocessor_config.json.")
    with hub.transformers() as library, hub.reading(name, "image processor"):
        settings = library.AutoImageProcessor.from_pretrained(path, trust_remote_code=False).to_dict()
        frame = _frame(settings)
        # The processor multiplies bytes by its factor, and encoders are given them divided by 255.
        unit = 255 * settings["rescale_factor"] if settings.get("do_rescale") else 255
        mean, spread = (
            (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else (0, 1)
        )
        return frame, (np.atleast_1d(mean) / unit).tolist(), (np.atleast_1d(spread) / unit).tolist()


def _frame(settings: Mapping[str, Any]) -> PictureShape:
    size, resample = settings["size"], int(settings.get("resample", pictures.BICUBIC))
    side = size.get("shortest_edge")
    height, width = (side, side) if side else (size["height"], size["width"])
    if share := settings.get("crop_pct"):
        # ConvNeXt's way, which ResNet follows: large frames aren't cropped.
        return PictureShape(3, height, width, share=share if height < 384 else None, resample=resample)
    if settings.get("do_center_crop") and (crop := settings.get("crop_size")):
        share = min(crop["height"] / height, crop["width"] / width, 1)
        if side or share < 1:
            return PictureShape(3, crop["height"], crop["width"], share=share, resample=resample)
    return PictureShape(3, height, width, share=1 if side else None, resample=resample)
