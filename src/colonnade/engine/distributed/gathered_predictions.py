"""`write_prediction` on several ranks."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from colonnade.engine.prediction_formats import Cells
from colonnade.engine.predictions import PredictionFiles
from colonnade.system.atomic import StrPath
from colonnade.system.group import Group, pieces


class GatheredPredictions(PredictionFiles):
    """The predictions files of a pass that several ranks share.

    Each rank records what its batches write. Rank 0 then replays it all, in order, to the `real` files.
    """

    def __init__(self, real: PredictionFiles, group: Group) -> None:
        super().__init__(real.path, real.shuffled, real.warn)
        self.real, self.group = real, group
        self.calls: list[tuple[StrPath, str, Cells]] = []

    @contextmanager
    def opened(self) -> Iterator[None]:
        with self.real.opened() if self.group.leads else nullcontext(), pieces(self.group) as self.pieces:
            yield
            self.batch = sys.maxsize  # What the closing hook writes comes last.
            self.end_batch()
            for index, data in self.pieces.ordered():
                self.real.batch = index
                for call in pickle.loads(data):
                    self.real.add(*call)
                self.real.end_batch()
        self.group.gather(None)  # The files are there when any rank goes on.

    def add(self, path: StrPath, name: str, cells: Cells) -> None:
        self.calls.append((path, name, cells))

    def is_written(self, path: StrPath) -> bool:
        return any(own == path for own, _, _ in self.calls)

    def end_batch(self) -> None:
        if self.calls:
            self.pieces.add(self.batch, pickle.dumps(self.calls, pickle.HIGHEST_PROTOCOL))
            self.calls = []
