"""The `audio` type."""

import io
import wave
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from colonnade.features.notes import Notes
from colonnade.features.types.media import Cell, Cells, Media, Shapes, Strategy
from colonnade.registry import register_feature_type
from colonnade.tables.parse import sounds
from colonnade.tables.parse.media import Content
from colonnade.tables.ragged import Ragged

MADE_UP_RATE, MADE_UP_SAMPLES = 8000, (800, 1600)


@register_feature_type("audio")
class Audio(Media):
    """A recording: its path or its file's bytes. Encodes to `[frames, bands]` of log-mel levels."""

    input_defaults = {"encoder": "parallel_cnn"}  # noqa: RUF012
    family = "audio"

    def __init__(
        self,
        missing_value_strategy: Strategy = "auto",
        audio_file_length_limit_in_s: Annotated[
            float, Field(gt=0, le=3600, description="The rest is left out, and the rows are counted.")
        ] = 30.0,
        sampling_rate: Annotated[
            int, Field(ge=1000, le=384_000, description="All are brought to it.")
        ] = 16_000,
        window_length_in_s: Annotated[float, Field(gt=0, le=1)] = 0.04,
        window_shift_in_s: Annotated[float, Field(gt=0, le=10)] = 0.02,
        num_filter_bands: Annotated[int, Field(gt=0, le=1024)] = 80,
    ) -> None:
        self.missing_value_strategy = missing_value_strategy
        self.seconds, self.rate, self.bands = audio_file_length_limit_in_s, sampling_rate, num_filter_bands
        self.window, self.shift = round(window_length_in_s * self.rate), round(window_shift_in_s * self.rate)
        if self.window < 4 or not self.shift:
            raise ValueError(
                f"window_length_in_s must span 4 samples, and window_shift_in_s one. At this sampling_rate "
                f"they span {self.window} and {self.shift}."
            )
        self.max_frames = max(round(self.seconds * self.rate) // self.shift, 1)
        self.cell_bytes = self.max_frames * self.bands  # Floats for a quarter of the limit.
        self.filters = sounds.mel_filters(self.rate, self.window, self.bands)
        self.fitted = False

    def read(self, content: Content) -> Cell:
        with sounds.sound_of(content) as sound:
            if not self.fitted:
                return Cell(())
            samples, cut = sounds.samples_of(sound, self.rate, self.seconds)
        levels = sounds.log_mel(samples, self.window, self.shift, self.filters, self.max_frames)
        return Cell((), levels, f"cut to audio_file_length_limit_in_s, {self.seconds:g} s" if cut else "")

    def statistics(self) -> Shapes:
        return Shapes(0)

    def fit(self, statistics: Shapes, from_text: bool) -> None:
        self.check_readable(statistics)
        self.fitted = True

    def load_state(self, state: dict[str, Any]) -> None:
        self.fitted = True

    def encode(self, cells: Cells, notes: Notes) -> Ragged:
        empty = np.empty((0, self.bands), np.float32)
        rows = [empty if cell.values is None else cell.values for cell in cells]
        return Ragged.of_lengths(np.concatenate([empty, *rows]), [len(row) for row in rows])

    def synthesize(self, signal: NDArray[np.float64], random: np.random.Generator) -> list[bytes]:
        """Return WAV files of a short tone that is higher for a higher signal."""
        lengths = random.integers(*MADE_UP_SAMPLES, len(signal))
        return [_tone(800 * 2 ** (value / 2), length) for value, length in zip(signal, lengths, strict=True)]


def _tone(hertz: float, length: int) -> bytes:
    samples = 10_000 * np.sin(2 * np.pi * hertz / MADE_UP_RATE * np.arange(length))
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, MADE_UP_RATE, length, "NONE", ""))
        sound.writeframes(samples.astype(np.int16).tobytes())
    return file.getvalue()
