"""Audio files, as mono samples at one rate, and their log-mel spectrograms."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import missing_extra
from colonnade.tables import limits
from colonnade.tables.parse.media import Content, TooLargeError, UnreadableError

Samples = NDArray[np.float32]

RATES = range(100, 1_536_001)
ROLL_OFF = 0.05  # The share of the band over which resampling fades out. A sharp edge would ring.
# Levels are (log10(power) + 4) / 4, as Whisper's are. They reach down to SILENCE, and DEPTH below the peak.
SILENCE, DEPTH = -1.5, 2.0
BLOCK_FRAMES = 2048


@cache
def soundfile() -> Any:
    """Return the module `soundfile`, or raise an error that says how to install it."""
    try:
        import soundfile
    except (ImportError, OSError):
        raise missing_extra("audio", "An audio column") from None
    return soundfile


@contextmanager
def sound_of(content: Content) -> Iterator[Any]:
    """Open an audio file. A failure to decode it within the block is raised as an `UnreadableError`."""
    library = soundfile()
    if isinstance(content, np.ndarray):
        raise UnreadableError("samples have no rate, so give a file or its bytes")
    try:
        with library.SoundFile(_Nameless(content), "r") as sound:
            if sound.samplerate not in RATES or not sound.frames:
                raise UnreadableError("it holds no sound")
            yield sound
    except (library.SoundFileError, ValueError):
        raise UnreadableError("not audio in a known format, or damaged") from None


class _Nameless:
    """Hides a file's name, so that its first bytes tell the format."""

    def __init__(self, file: Any) -> None:
        self.seek, self.tell, self.readinto = file.seek, file.tell, file.readinto


def samples_of(sound: Any, rate: int, seconds: float) -> tuple[Samples, bool]:
    """Return a recording's first `seconds` as mono samples at this rate, and whether more follows."""
    wanted = max(round(seconds * sound.samplerate), 1)
    frames = min(wanted + 1, sound.frames)
    if frames * sound.channels > limits.MAX_SAMPLES:
        raise TooLargeError(
            f"has more samples than the limit of {limits.MAX_SAMPLES:,}. Lower audio_file_length_limit_in_s."
        )
    samples = sound.read(frames, dtype="float32", always_2d=True)
    if not len(samples) or not (np.abs(samples) < 1e10).all():
        raise UnreadableError("it holds no sound, or samples that are not finite")
    return resampled(samples[:wanted].mean(axis=1), sound.samplerate, rate), len(samples) > wanted


def resampled(samples: Samples, old: int, new: int) -> Samples:
    """Return the samples at a new rate.

    It goes through the spectrum, so that what the new rate can't hold is removed, and not folded down.
    """
    if old == new:
        return samples
    unit = old // math.gcd(old, new)  # So many samples become a whole number of new ones.
    # The silence that follows keeps the end from leaking into the start.
    units = math.ceil((len(samples) + old / 10) / unit)
    step = 1 << max(units.bit_length() - 4, 0)  # Lengths with small factors are quick to transform.
    before = math.ceil(units / step) * step * unit
    after = before * new // old
    spectrum = np.fft.rfft(samples, before)[: min(before, after) // 2 + 1]
    fade = max(int(len(spectrum) * ROLL_OFF), 1)
    spectrum[-fade:] *= np.cos(np.linspace(0, np.pi / 2, fade)) ** 2
    length = math.ceil(len(samples) * new / old)
    return (np.fft.irfft(spectrum, after)[:length] * (new / old)).astype(np.float32)


def mel_filters(rate: int, window: int, bands: int) -> NDArray[np.float64]:
    """Return the mel filter bank, as `[frequencies, bands]`.

    The filters are triangles of equal area on Slaney's scale, which is linear below 1 kHz.
    """
    growth, top = math.log(6.4) / 27, rate / 2
    mels = np.linspace(0, top * 0.015 if top < 1000 else 15 + math.log(top / 1000) / growth, bands + 2)
    edges = np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * growth))
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(window, 1 / rate)[:, None]
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).clip(min=0)
    return triangles * 2 / (high - low)


def log_mel(samples: Samples, window: int, shift: int, filters: NDArray[np.float64], most: int) -> Samples:
    """Return the log-mel spectrogram, as `[frames, bands]` with at most `most` frames.

    There is a frame for each window that touches the samples, and the first is centred on the start. `window`
    and `shift` are counted in samples.
    """
    half = window // 2
    padded = np.pad(np.pad(samples, (0, window + shift)), (half, 0), "reflect")
    count = min((len(samples) + half - 1) // shift + 1, most)
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[::shift][:count]
    hann = np.hanning(window + 1)[:-1]
    blocks = (frames[start : start + BLOCK_FRAMES] for start in range(0, count, BLOCK_FRAMES))
    power = np.concatenate([np.abs(np.fft.rfft(block * hann)) ** 2 @ filters for block in blocks])
    levels = (np.log10(np.maximum(power, 1e-30)) + 4) / 4
    return np.maximum(levels, max(levels.max() - DEPTH, SILENCE)).astype(np.float32)
