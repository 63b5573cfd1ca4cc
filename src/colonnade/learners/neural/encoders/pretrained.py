"""Pretrained encoders for text, images and audio, through transformers."""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from colonnade.errors import quote
from colonnade.features.base import FeatureType
from colonnade.features.layout import Layout
from colonnade.learners.neural.layers.pretrained import Name, Pretrained, ReduceOutput
from colonnade.registry import register_encoder
from colonnade.system import hub
from colonnade.tables.parse.sounds import DEPTH, SILENCE

WHISPER_FRAMES = {"sampling_rate": 16_000, "window_length_in_s": 0.025, "window_shift_in_s": 0.01}
WHISPER_ROWS = 4  # At a time, since each is padded to the longest that the model reads.


def _required(options: dict[str, Any], chosen: dict[str, Any], needed: dict[str, Any]) -> dict[str, Any]:
    for key, value in needed.items():
        if chosen.get(key, value) != value:
            raise ValueError(
                f"the encoder {options['type']} needs {key} to be {quote(value)}. Remove the key."
            )
    return needed


@register_encoder("auto_transformer", "text")
class TextModel(Pretrained):
    """Any text model of transformers, with its own tokenizer."""

    modality = "text"

    def __init__(
        self,
        feature: FeatureType,
        layout: Layout,
        members: int,
        pretrained_model_name_or_path: Name = "sentence-transformers/all-MiniLM-L6-v2",
        **options: Any,
    ) -> None:
        super().__init__(feature, layout, members, pretrained_model_name_or_path, **options)

    @staticmethod
    def preprocessing(options: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
        """Ask for the model's own tokenizer, and refuse any other."""
        needed = _required(options, chosen, {"tokenizer": "hf_tokenizer"})
        return needed | {hub.KEY: options[hub.KEY], "lowercase": False}

    def adapt(self, feature: Any, backbone: Any) -> None:
        if (known := backbone.config.vocab_size) < feature.size - 1:
            raise hub.refused(
                self.name, f"knows {known:,} tokens, but the tokenizer has {feature.size - 1:,}. Use its own."
            )
        self.padding = (getattr(backbone.config, "pad_token_id", None) or 0) % known
        backbone.config.use_cache = False

    def measure(self, feature: Any, backbone: Any) -> int:
        codes = torch.ones(1, 8, dtype=torch.int32)
        return self.read(backbone, codes, codes.bool())[0].shape[-1]

    def read(self, backbone: Any, x: Tensor, *masks: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        [mask] = masks
        seen = mask.long()
        seen[:, 0] = 1  # Attention over nothing is not a number.
        output = backbone(input_ids=torch.where(mask, x.long() - 1, self.padding), attention_mask=seen)
        return output.last_hidden_state, mask, output.get("pooler_output")


@register_encoder("auto_transformer", "image")
class ImageModel(Pretrained):
    """Any image model of transformers, given images as it was in its training."""

    modality = "vision"
    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        feature: FeatureType,
        layout: Layout,
        members: int,
        reduce_output: ReduceOutput = "cls_pooled",
        **options: Any,
    ) -> None:
        super().__init__(feature, layout, members, reduce_output=reduce_output, **options)

    @staticmethod
    def preprocessing(options: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
        """Ask for images to be prepared as the model's own were."""
        return {hub.KEY: options[hub.KEY]}

    def adapt(self, feature: Any, backbone: Any) -> None:
        for name in ("mean", "spread"):
            self.register_buffer(name, torch.tensor(getattr(feature, name)).view(-1, 1, 1), persistent=False)
        config = backbone.config
        self.channels = getattr(config, "num_channels", 3)
        if (
            (side := getattr(config, "patch_size", None))
            and isinstance(side, int)
            and min(feature.shape[1:]) < side
        ):
            raise hub.refused(
                self.name, f"reads patches of {side} pixels. Set a height and width of at least that."
            )
        can_resize = "interpolate_pos_encoding" in inspect.signature(backbone.forward).parameters
        resized = feature.shape[1:] != (getattr(config, "image_size", None),) * 2
        self.arguments = {"interpolate_pos_encoding": True} if can_resize and resized else {}

    def measure(self, feature: Any, backbone: Any) -> int:
        return self.read(backbone, torch.zeros(1, *feature.shape))[0].shape[-1]

    def read(self, backbone: Any, x: Tensor, *masks: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        pixels = ((x - self.mean) / self.spread).expand(-1, self.channels, -1, -1)
        output = backbone(pixel_values=pixels, **self.arguments)
        steps = output.last_hidden_state
        steps = steps.flatten(2).mT if steps.ndim == 4 else steps  # A convolutional network gives a grid.
        return steps, steps.new_ones(steps.shape[:2], dtype=torch.bool), output.get("pooler_output")


@register_encoder("dinov2", "image")
class Dinov2(ImageModel):
    """DINOv2, a vision transformer that was trained without labels."""

    def __init__(
        self,
        feature: FeatureType,
        layout: Layout,
        members: int,
        pretrained_model_name_or_path: Name = "facebook/dinov2-small",
        **options: Any,
    ) -> None:
        super().__init__(
            feature, layout, members, pretrained_model_name_or_path=pretrained_model_name_or_path, **options
        )


@register_encoder("clip", "image")
class Clip(ImageModel):
    """The image half of CLIP, which was trained to match captions."""

    def __init__(
        self,
        feature: FeatureType,
        layout: Layout,
        members: int,
        pretrained_model_name_or_path: Name = "laion/CLIP-ViT-B-32-laion2B-s34B-b79K",
        **options: Any,
    ) -> None:
        super().__init__(
            feature, layout, members, pretrained_model_name_or_path=pretrained_model_name_or_path, **options
        )


@register_encoder("whisper", "audio")
class Whisper(Pretrained):
    """The listening half of Whisper, a model of speech."""

    modality = "audio"

    def __init__(
        self,
        feature: FeatureType,
        layout: Layout,
        members: int,
        pretrained_model_name_or_path: Name = "openai/whisper-tiny",
        **options: Any,
    ) -> None:
        super().__init__(feature, layout, members, pretrained_model_name_or_path, **options)

    @staticmethod
    def preprocessing(options: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
        """Ask for Whisper's sampling rate and frames, and refuse any others."""
        return _required(options, chosen, WHISPER_FRAMES)

    def adapt(self, feature: Any, backbone: Any) -> None:
        bands, self.frames = backbone.config.num_mel_bins, 2 * backbone.config.max_source_positions
        if feature.bands != bands:
            raise hub.refused(self.name, f"reads {bands} bands. Set preprocessing.num_filter_bands to that.")
        if feature.max_frames > self.frames:
            seconds = self.frames * feature.shift / feature.rate
            raise hub.refused(
                self.name,
                f"hears {seconds:g} s. Set preprocessing.audio_file_length_limit_in_s to at most that.",
            )

    def measure(self, feature: Any, backbone: Any) -> int:
        return backbone.config.d_model

    def read(self, backbone: Any, x: Tensor, *masks: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        [mask] = masks
        kept = mask[:, ::2]  # Two frames make a step.
        parts = zip(x.split(WHISPER_ROWS), mask.split(WHISPER_ROWS), strict=True)
        steps = [
            backbone(self._padded(*part)).last_hidden_state[:, : kept.shape[1]].clone() for part in parts
        ]
        return torch.cat(steps), kept, None

    def _padded(self, levels: Tensor, mask: Tensor) -> Tensor:
        """`[batch, bands, frames]`, filled up with the level that silence has in each recording."""
        peak = torch.where(mask[..., None], levels, SILENCE).amax((1, 2), keepdim=True)
        more = 0, self.frames - mask.shape[1]
        silence = (peak - DEPTH).clamp(min=SILENCE)
        return torch.where(functional.pad(mask, more)[:, None], functional.pad(levels.mT, more), silence)
