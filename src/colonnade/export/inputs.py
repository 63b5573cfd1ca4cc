"""An exported model's inputs, made from a table by the recipes in its metadata. No torch is needed."""

import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.data.open import open_source
from colonnade.data.options import read_options
from colonnade.data.source import Batch
from colonnade.errors import DataError, ModelError
from colonnade.export.recipe import FORMAT_VERSION, UNSEEN_LABEL, as_tensor, rebuild, with_windows
from colonnade.features.labelled import Labelled
from colonnade.features.reader import Column, Reader

logger = logging.getLogger("colonnade")

BATCH_ROWS, BATCH_BYTES = 512, 2**18


class Inputs:
    """Built from the JSON that an exported file of any format keeps under the key `colonnade`."""

    def __init__(self, metadata: str | Mapping[str, Any]) -> None:
        try:
            self._metadata = json.loads(metadata) if isinstance(metadata, str) else dict(metadata)
            version, self._entries = self._metadata["format_version"], self._metadata["inputs"]
        except (ValueError, KeyError, TypeError):
            raise ModelError(
                "This is not an export's metadata, which is under the key 'colonnade'."
            ) from None
        if version > FORMAT_VERSION:
            raise ModelError("The export is newer than this Colonnade. Upgrade Colonnade.")
        if not all("recipe" in entry for entry in self._entries):
            raise ModelError("This export is of a torch module, and has no columns. Give it tensors.")
        self._features = [rebuild(entry) for entry in self._entries]

    def batches(self, data: Any, **reading: Any) -> Iterator[dict[str, NDArray[Any]]]:
        """For each batch of a table's rows, the arrays by name, in the order of the model's inputs."""
        for batch, arrays in self.with_rows(data, **reading):
            if batch.others:  # The caller matches answers with rows by their places.
                raise DataError(
                    f"Row {batch.others.rows[0] + 1:,} of the table is a total, or its cells have shifted, "
                    "so it has no inputs. Remove or mend it. If a total is data, pass keep_totals=True."
                )
            yield arrays

    def with_rows(self, data: Any, **reading: Any) -> Iterator[tuple[Batch, dict[str, NDArray[Any]]]]:
        """Each batch with the arrays of its data rows."""
        source = open_source(data, read_options(reading), [entry["column"] for entry in self._entries])
        source = with_windows(source, self._metadata)
        reader = Reader(self._features, source)
        reader.check()
        rows = min(BATCH_ROWS, max(BATCH_BYTES // max(each.cell_bytes for each in self._features), 16))
        for batch in source.batches(reader.names, rows=rows, with_others=True):
            yield (
                batch,
                {
                    entry["name"]: _array(column, column.cells(batch), entry.get("raw", False))
                    for entry, column in zip(self._entries, reader.columns.values(), strict=True)
                },
            )
        for notice in reader.notices():
            logger.warning(notice)


def _array(column: Column, cells: Any, raw: bool) -> NDArray[Any]:
    feature = column.feature
    if not raw:
        return as_tensor(column.encode(cells))
    if not isinstance(feature, Labelled):
        feature.encode(cells, column.notes)  # The graph encodes them again, but counts nothing.
        return np.array(cells, np.float64)
    # UNSEEN and MISSING count from the end.
    codes = feature.codes(cells, column.notes, fill=False).tolist()
    return np.array([feature.keys[code] if code >= 0 else (UNSEEN_LABEL, "")[code] for code in codes], object)
