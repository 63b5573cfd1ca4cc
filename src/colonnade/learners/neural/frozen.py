"""Before training, pretrained encoders learn their output's scale, and frozen ones read each row once."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from colonnade.engine.runtime import Runtime
from colonnade.learners.neural.augmentation import changes_of
from colonnade.learners.neural.batch import to_inputs
from colonnade.learners.neural.feeds import Encoders, Feed
from colonnade.learners.neural.layers.pretrained import Pretrained
from colonnade.learners.neural.model_type import ModelType
from colonnade.learners.neural.plan import default_batch_size
from colonnade.learners.shared_cache import SharedCache, array_name
from colonnade.predict.batch_sizes import cut, read_rows
from colonnade.system.progress import Progress
from colonnade.tables.cache import Cache
from colonnade.tables.ragged import Ragged, concatenate

SAMPLE_ROWS = 128  # The rows from which the scale of an encoder that will be fine-tuned is measured.
CHUNK_ROWS, BATCH_ROWS = 2048, 32  # Small batches out of many rows have little padding.
WEIGHTS_PER_THREAD = 10**6


class _Moments:
    def __init__(self) -> None:
        self.count, self.sums = 0, np.zeros((2, 1))

    def update(self, steps: NDArray[np.float32]) -> None:
        self.count += len(steps)
        self.sums = self.sums + np.stack([each.sum(0, np.float64) for each in (steps, steps**2)])


@dataclass
class Embeddings:
    """The latest outputs of frozen encoders for one pair of tables, which a search's trials share."""

    files: ExitStack = field(default_factory=ExitStack)
    key: object = None  # What the outputs depend on, but for the tables.
    tables: tuple[SharedCache, ...] = ()
    moments: dict[str, _Moments] = field(default_factory=dict)


class Embedder:
    """Makes the caches that training reads. In them, a frozen encoder's input is replaced by its output."""

    def __init__(self, network: ModelType, runtime: Runtime, kept: Embeddings, progress: bool) -> None:
        self.network, self.layout, self.kept, self.progress = network, network.layout, kept, progress
        encoders = getattr(network, "encoders", None)
        calls = encoders.calls if isinstance(encoders, Encoders) else []
        self.calls = {feed: encoder for feed, encoder in calls if isinstance(encoder, Pretrained)}
        # An augmented picture is a new one in each epoch, so its encoder has to run each time.
        changing = {each.name for each in self.layout.inputs if changes_of(each)}
        self.live = {own for feed, own in self.calls.items() if own.trainable or feed.names[0] in changing}
        self.frozen = {
            array_name("input", feed.group): feed for feed, own in self.calls.items() if own not in self.live
        }
        size = sum(weight.numel() for encoder in self.calls.values() for weight in encoder.parameters())
        threads = runtime.threads or max(1, min(runtime.cores, size // WEIGHTS_PER_THREAD))
        self.runtime = replace(runtime, threads=threads)
        self.batch_size = default_batch_size(self.layout, network.config.trainer, runtime)
        if runtime.device.type == "cpu":
            self.batch_size = min(self.batch_size, BATCH_ROWS)

    def renamed(self, name: str) -> str:
        """Return the name that an array has in the new caches."""
        return array_name("input", self.frozen[name].embedded) if name in self.frozen else name

    def run(self, training: SharedCache, validation: SharedCache) -> tuple[SharedCache, SharedCache]:
        """Set each pretrained encoder's scale from the training rows, and return the two caches to read.

        They are the given ones, unless an encoder is frozen.
        """
        if not self.calls:
            return training, validation
        moments = {encoder: _Moments() for encoder in self.calls.values()}
        self.network.to(self.runtime.device)
        with self.runtime.session(), torch.no_grad():
            sample = np.linspace(0, training.rows - 1, min(training.rows, SAMPLE_ROWS)).astype(np.int64)
            for feed, encoder in self.calls.items():
                if encoder in self.live:
                    for rows in self._chunks(sample):
                        moments[encoder].update(self._embed(feed, training, rows).values)
            if self.frozen:
                self._keep_outputs(training, validation)
                training, validation = self.kept.tables
                moments |= {self.calls[self.frozen[name]]: own for name, own in self.kept.moments.items()}
            for encoder, own in moments.items():
                ranks = [own] if encoder in self.live else self.runtime.group.gather(own)
                sums, count = sum(each.sums for each in ranks), sum(each.count for each in ranks)
                encoder.standardize(*torch.tensor(sums / max(count, 1)))
        return training, validation

    def _keep_outputs(self, training: SharedCache, validation: SharedCache) -> None:
        """Run the frozen encoders over both tables, unless the same ones have done so already."""
        kept, settings = self.kept, {each.name: each.encoder for each in self.network.config.input_features}
        key = {self.renamed(name): settings[feed.names[0]] for name, feed in self.frozen.items()}
        # The weights of an encoder that starts at random depend on what was built before it.
        if key == kept.key and all(own.get("use_pretrained", True) for own in key.values()):
            return
        kept.files.close()
        # Tied inputs share an encoder, and so its scale.
        shared = {self.calls[feed]: _Moments() for feed in self.frozen.values()}
        kept.key, kept.moments = None, {name: shared[self.calls[feed]] for name, feed in self.frozen.items()}
        with Progress("Embedding", training.own.rows + validation.own.rows, self.progress) as bar:
            kept.tables = self._copy(training, kept.moments, bar), self._copy(validation, {}, bar)
        kept.key = key

    def _chunks(self, rows: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
        size = min(read_rows(self.layout), CHUNK_ROWS)
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def _copy(self, shared: SharedCache, moments: dict[str, _Moments], bar: Progress) -> SharedCache:
        old, new = shared.own, self.kept.files.enter_context(Cache())
        for rows in self._chunks(np.arange(old.rows)):
            self.runtime.group.check()
            arrays = old.take(rows, [name for name in old.names if name not in self.frozen])
            for name, feed in self.frozen.items():
                steps = arrays[self.renamed(name)] = self._embed(feed, old, rows)
                if moments:
                    moments[name].update(steps.values)
            new.append(arrays)
            bar.advance(len(rows))
        return shared.holding(new)

    def _embed(self, feed: Feed, cache: Cache | SharedCache, rows: NDArray[np.int64]) -> Ragged:
        [cells] = cache.take(rows, [array_name("input", feed.group)]).values()
        picks, restore = cut(self.layout, {feed.group: cells}, len(rows), self.batch_size)
        parts = []
        for chosen in picks:
            x = to_inputs({feed.group: cells[chosen]})[feed.group].to(self.runtime.device)
            steps, mask = self.calls[feed].embed(*feed.pick({feed.group: x[None]}))
            parts.append(Ragged.of_padded(steps[0].cpu().numpy(), mask[0].cpu().numpy()))
        return concatenate(parts)[restore]
