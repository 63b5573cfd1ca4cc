"""Made-up images, recordings and texts with a known rule."""

import io

import numpy as np
import soundfile
from PIL import Image

NOTES = {"a": 440.0, "c": 523.3, "e": 659.3}
WORDS = ["good", "bad", "the", "film", "was", "very", "a", "plot"]


def encoded(picture, format="PNG", **settings):
    file = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(file, format, **settings)
    return file.getvalue()


def stripes(rows, seed=0):
    """Colour arrays of several sizes, and which way their stripes run."""
    random, grids, ways = np.random.default_rng(seed), [], []
    for row in range(rows):
        grid = random.integers(60, size=(*random.integers(10, 15, 2), 3), dtype=np.uint8)
        (grid.swapaxes(0, 1) if row % 2 else grid)[random.integers(3) :: 4] += 180
        grids.append(grid)
        ways.append("down" if row % 2 else "across")
    return grids, ways


def wave(hertz, rate, seconds=0.3, volume=0.3):
    return volume * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)


def recorded(samples, rate, format="WAV", **settings):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=format, **settings)
    return file.getvalue()


def tones(rows, seed=0, formats=("WAV",), rates=(16_000,)):
    random, files, names = np.random.default_rng(seed), [], []
    for row in range(rows):
        name, rate = list(NOTES)[row % 3], int(random.choice(rates))
        samples = wave(NOTES[name] * random.uniform(0.99, 1.01), rate, *random.uniform(0.15, 0.4, 2))
        samples = samples[:, None] + random.normal(0, 0.01, (len(samples), random.integers(1, 3)))
        files.append(recorded(samples, rate, str(random.choice(formats))))
        names.append(name)
    return files, names


def reviews(rows, seed=0):
    random = np.random.default_rng(seed)
    labels = [WORDS[row % 2] for row in range(rows)]
    return [" ".join([*random.choice(WORDS[2:], random.integers(5)), label]) for label in labels], labels
