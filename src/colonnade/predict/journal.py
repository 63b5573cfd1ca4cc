"""The finished pieces of a prediction run, kept beside its output until that is whole."""

import hashlib
import json
import logging
import os
import shutil
from pathlib import Path

from colonnade.errors import DataError
from colonnade.features.notes import Notes
from colonnade.predict.pipeline import EncodedRows, Pipeline
from colonnade.system.atomic import atomic_file
from colonnade.tables.batches import from_bytes, to_bytes
from colonnade.tables.hashing import digest

logger = logging.getLogger("colonnade")


class Journal:
    """Keeps the finished pieces of a prediction beside its output, so that a stopped run can resume.

    A piece is named by its rows' place and cells, so rows that have changed are predicted again.
    """

    def __init__(self, output: str | os.PathLike[str], pipeline: Pipeline, resume: bool) -> None:
        self.output, self.pipeline, self.resume, self.reused = Path(output).expanduser(), pipeline, resume, 0
        self.folder = self.output.with_name(f".{self.output.name[:200]}.partial")
        self.run_key = _digest(pipeline)
        pipeline.compute.group.first(self._check)

    def _check(self) -> None:
        pieces = [path.name for path in self.folder.glob("*.piece")]
        if pieces and not self.resume:
            logger.warning(
                f"{self.output} is started anew. --resume would go on with the run that was stopped."
            )
        elif pieces and not any(name.startswith(self.run_key) for name in pieces):
            raise DataError(
                f"The unfinished {self.output} is from another model, or has other columns. Resume with the "
                "same ones, or start anew without resume."
            )

    def run(self, rows: EncodedRows) -> EncodedRows:
        """Give the rows their answers, from a kept piece if there is one, and else by the pipeline."""
        pipeline, cells = self.pipeline, hashlib.sha256(to_bytes(rows.batch.data))
        if others := rows.batch.others:
            cells.update(to_bytes(others.data) + others.rows.tobytes())
        path = self.folder / f"{self.run_key}-{rows.batch.rows[0]}-{cells.hexdigest()[:24]}.piece"
        if self.resume and path.is_file():
            checksum, _, content = path.read_bytes().partition(b"\n")
            if hashlib.sha256(content).hexdigest().encode() == checksum:
                line, _, data = content.partition(b"\n")
                rows.decoded = from_bytes(data)
                for name, counts in json.loads(line).items():
                    pipeline.decoder.notes[name].load([pipeline.decoder.notes[name].state(), (counts, {})])
                self.reused += len(rows.batch)
                return rows
        before = {name: dict(notes.counts) for name, notes in pipeline.decoder.notes.items()}
        rows.decoded = pipeline.decode(pipeline.run(rows))
        added = {name: _added(notes, before[name]) for name, notes in pipeline.decoder.notes.items()}
        content = json.dumps(added).encode() + b"\n" + to_bytes(rows.decoded)
        with atomic_file(path) as temporary:
            temporary.write_bytes(hashlib.sha256(content).hexdigest().encode() + b"\n" + content)
        return rows

    def close(self) -> None:
        """Once the output is in place."""
        reused = sum(self.pipeline.compute.group.gather(self.reused))
        shutil.rmtree(self.folder, ignore_errors=True)
        if self.resume:
            logger.info(f"{reused:,} rows were taken from a run that was stopped.")


def _added(notes: Notes, before: dict[str, int]) -> dict[str, int]:
    return {kind: more for kind, count in notes.counts.items() if (more := count - before.get(kind, 0))}


def _digest(pipeline: Pipeline) -> str:
    """A hash of all that the answers depend on, but for the cells."""
    reading = pipeline.source and pipeline.source.options
    settings = [
        pipeline.predictor.fingerprint(),
        pipeline.layout.state(),
        [each.spec.model_dump() for each in pipeline.layout.features],
        pipeline.decoder.describe(),
        str(pipeline.schema),
        repr(reading),
    ]
    return digest(settings)
