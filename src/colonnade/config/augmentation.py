"""An image input's `augmentation`: the random changes that its pictures get in training."""

from typing import Any, Self

from pydantic import Field, NonNegativeFloat, model_validator

from colonnade.config.validation import Section, one_of, typed
from colonnade.errors import ConfigError, quote
from colonnade.registry import Component

Augmentations = bool | list[dict[str, Any] | str]
USUAL = ("random_horizontal_flip", "random_rotate")  # What `augmentation: true` stands for.


class Change(Section):
    """One entry of `augmentation`. Each picture has an even chance to get it."""

    type: str


class Rotation(Change):
    """A turn by up to so many degrees, either way."""

    degree: float = Field(default=15, gt=0, le=180)


class Blur(Change):
    """A Gaussian blur over so many pixels."""

    kernel_size: int = Field(default=3, ge=3, le=99)

    @model_validator(mode="after")
    def _is_odd(self) -> Self:
        if self.kernel_size % 2 == 0:
            raise ValueError("kernel_size must be odd")
        return self


class Scaling(Change):
    """The brightness or the contrast, times a factor between `min` and `max`."""

    min: NonNegativeFloat = 0.5
    max: NonNegativeFloat = 2.0

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min > self.max:
            raise ValueError("min is above max")
        return self


CHANGES: dict[str, type[Change]] = {
    "random_horizontal_flip": Change,
    "random_vertical_flip": Change,
    "random_rotate": Rotation,
    "random_blur": Blur,
    "random_brightness": Scaling,
    "random_contrast": Scaling,
}


def resolve_augmentation(given: Any, feature_type: Component, path: str) -> list[dict[str, Any]]:
    """Check an input's `augmentation`, and return it as a list of sections with their defaults."""
    if given is None or given is False or given == []:
        return []
    if feature_type.cls.family != "image":
        raise ConfigError(f"{path}: only an image is augmented. Remove the key.")
    if given is not True and not isinstance(given, list):
        raise ConfigError(f"{path}: should be true, false or a list, but is {quote(given)}.")
    entries = {f"{path}[{at}]": each for at, each in enumerate(USUAL if given is True else given)}
    return [one_of(CHANGES, typed(each, place), place).model_dump() for place, each in entries.items()]
