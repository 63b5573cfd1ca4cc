"""An exported file on a table, by the recipes in its metadata. No torch is needed."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from colonnade.config.roles import listed
from colonnade.errors import DataError, ModelError
from colonnade.features.base import FeatureType, to_arrow, to_lists
from colonnade.features.layout import Layout, encode_column
from colonnade.features.notes import Notes
from colonnade.features.reader import Reader
from colonnade.features.types.labelled import Labelled
from colonnade.predict.decoder import Decoder
from colonnade.predict.graph import open_session
from colonnade.predict.pipeline import Pipeline
from colonnade.predict.predictor import Compute, Logits, Predictor
from colonnade.predict.predictor import Inputs as Encoded
from colonnade.predict.recipe import (
    FORMAT_VERSION,
    METADATA_KEY,
    UNSEEN_LABEL,
    as_tensor,
    rebuild,
    with_windows,
)
from colonnade.predict.results import Destination, run_table
from colonnade.tables.open import open_source
from colonnade.tables.options import read_options
from colonnade.tables.ragged import Array
from colonnade.tables.source import Source

logger = logging.getLogger("colonnade")

BATCH_ROWS, BATCH_BYTES = 512, 2**18


class _FileLayout(Layout):
    """An exported file's inputs: one array for each column, which is raw where the file encodes it itself."""

    def __init__(self, metadata: str | Mapping[str, Any]) -> None:
        try:
            self.metadata = json.loads(metadata) if isinstance(metadata, str) else dict(metadata)
            version, entries = self.metadata["format_version"], self.metadata["inputs"]
        except (ValueError, KeyError, TypeError):
            raise ModelError(
                "This is not an export's metadata, which is under the key 'colonnade'."
            ) from None
        if version > FORMAT_VERSION:
            raise ModelError("The export is newer than this Colonnade. Upgrade Colonnade.")
        if not all("recipe" in entry for entry in entries):
            raise ModelError("This export is of a torch module, and has no columns. Give it tensors.")
        super().__init__([rebuild(entry) for entry in entries], [])
        self.groups = {entry["name"]: [feature] for entry, feature in zip(entries, self.inputs, strict=True)}
        self.raw = {entry["name"] for entry in entries if entry.get("raw")}
        self.batch_size = min(
            BATCH_ROWS, max(BATCH_BYTES // max(each.cell_bytes for each in self.inputs), 16)
        )

    def open(self, data: Any, reading: Mapping[str, Any]) -> Source:
        columns = [entry["column"] for entry in self.metadata["inputs"]]
        return with_windows(open_source(data, read_options(reading), columns), self.metadata)

    def encode(self, cells: Mapping[str, Any], notes: Mapping[str, Notes]) -> dict[str, Array]:
        return {
            name: (_raw if name in self.raw else encode_column)(
                feature, cells[feature.name], notes[feature.name]
            )
            for name, [feature] in self.groups.items()
        }

    def tensors(self, inputs: Encoded) -> dict[str, Any]:
        """The arrays in the types that the file takes, with rows of unequal length padded."""
        return {name: array if name in self.raw else as_tensor(array) for name, array in inputs.items()}


def _raw(feature: FeatureType, cells: Any, notes: Notes) -> NDArray[Any]:
    if not isinstance(feature, Labelled):
        feature.encode(cells, notes)  # The graph encodes them again, but counts nothing.
        return np.array(cells, np.float64)
    # UNSEEN and MISSING count from the end.
    codes = feature.codes(cells, notes, fill=False).tolist()
    return np.array([feature.keys[code] if code >= 0 else (UNSEEN_LABEL, "")[code] for code in codes], object)


class Inputs:
    """Makes the inputs of an exported model, of any format, from a table.

    Args:
        metadata: The JSON that the exported file keeps under the key `colonnade`, as text or parsed.
    """

    def __init__(self, metadata: str | Mapping[str, Any]) -> None:
        self._layout = _FileLayout(metadata)

    def batches(self, data: Any, **reading: Any) -> Iterator[dict[str, NDArray[Any]]]:
        """Encode a table, batch by batch.

        Args:
            data: A table, in any form that `Model.predict` takes.
            reading: Settings that overrule how a file is read, such as `delimiter`.

        Returns:
            For each batch of rows, the arrays by name, in the order of the model's inputs.
        """
        layout, source = self._layout, self._layout.open(data, reading)
        reader = Reader(layout.inputs, source)
        reader.check()
        for batch in source.batches(reader.names, rows=layout.batch_size, with_others=True):
            if batch.others:  # The caller matches answers with rows by their places.
                raise DataError(
                    f"Row {batch.others.rows[0] + 1:,} of the table is a total, or its cells have shifted, "
                    "so it has no inputs. Remove or mend it. If a total is data, pass keep_totals=True."
                )
            yield layout.tensors(reader.inputs(layout, batch))
        for notice in reader.notices():
            logger.warning(notice)


class _FilePredictor(Predictor):
    """An exported ONNX file decodes by itself, so in place of logits it gives the finished columns."""

    def __init__(self, session: Any, layout: _FileLayout) -> None:
        self.onnx, self.layout, self.batch_size = session, layout, layout.batch_size
        self.names = [each.name for each in session.get_outputs()]

    def logits(self, inputs: Encoded, truths: Mapping[str, Any]) -> Logits:
        return dict(zip(self.names, self.onnx.run(self.names, self.layout.tensors(inputs)), strict=True))


class _FileColumns(Decoder):
    """The file's outputs as Arrow. ONNX has no lists of unequal lengths, so those are made here."""

    def __init__(self, session: Any, entries: list[dict[str, Any]]) -> None:
        kinds = {"tensor(float)": "float32", "tensor(string)": "object"}
        no_rows = {
            each.name: np.empty(
                [size if isinstance(size, int) else 0 for size in each.shape],
                kinds.get(each.type, each.type.removeprefix("tensor(")[:-1]),
            )
            for each in session.get_outputs()
        }
        self.entries, self.notes = entries, {}
        self.width = sum(int(np.prod(each.shape[1:])) or 1 for each in no_rows.values())
        self.schema = self._batch(no_rows).schema

    def answers(self, parts: Sequence[Logits], order: Any) -> dict[str, Any]:
        table = pa.Table.from_batches(map(self._batch, parts))
        table = table if isinstance(order, slice) else table.take(to_arrow(order))
        return {name: table[name].combine_chunks() for name in self.schema.names}

    def columns(self, answers: dict[str, Any]) -> list[pa.Array]:
        return list(answers.values())

    def _batch(self, columns: dict[str, Any]) -> pa.RecordBatch:
        for entry in self.entries:
            name = f"{entry['feature']}_predictions"
            if entry["type"] == "set":
                columns[name] = _lists(
                    pa.array(entry["classes"]).take(columns[name].nonzero()[1]), columns[name]
                )
            elif entry["type"] == "sequence":
                real = columns.pop(entry["name"]).any(-1)
                columns[name] = _lists(_arrow(columns[name][real]), real)
        return pa.record_batch({name: _arrow(own) for name, own in columns.items()})


class OnnxModel:
    """A declared model's exported ONNX file, in ONNX Runtime on the CPU.

    Args:
        path: The file.
        threads: ONNX Runtime's threads. By default it chooses them.
    """

    def __init__(self, path: str | os.PathLike[str], *, threads: int | None = None) -> None:
        session = open_session(path, threads, path)
        metadata = session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        if metadata is None:
            raise ModelError(f"{path} was not exported by Colonnade. Run it with ONNX Runtime itself.")
        self._layout = layout = _FileLayout(metadata)
        self._parts = (
            layout,
            _FilePredictor(session, layout),
            _FileColumns(session, layout.metadata["outputs"]),
        )

    def predict(
        self,
        data: Any,
        *,
        output: str | os.PathLike[str] | None = None,
        keep: str | Sequence[str] = (),
        **reading: Any,
    ) -> Any:
        """Predict as `Model.predict` does, with the same columns.

        Args:
            data: A table, in any form that `Model.predict` takes.
            output: A Parquet, CSV or JSON Lines file to stream the predictions to.
            keep: Columns to copy from the table.
            reading: Settings that overrule how a file is read, such as `delimiter`.

        Returns:
            The kind of table that was given, or else an Arrow table. With `output`, the number of rows.
        """
        pipeline = Pipeline(*self._parts, Compute(), self._layout.open(data, reading), listed(keep))
        return run_table(pipeline, Destination(output, collect=output is None)).like(data)


def _lists(items: pa.Array, kept: NDArray[np.bool_]) -> pa.Array:
    return to_lists(items, np.append(0, kept.sum(1).cumsum()))


def _arrow(values: Any) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    if values.dtype.kind == "f":
        return to_arrow(values)
    return pa.array(values, pa.string() if values.dtype == object else None)
