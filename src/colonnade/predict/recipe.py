"""How columns become an exported model's inputs: as JSON in the file, and back from it without torch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.config.config import Config
from colonnade.config.features import InputConfig
from colonnade.config.preprocessing import Preprocessing
from colonnade.config.trainer import TrainerConfig
from colonnade.features.base import FeatureType
from colonnade.features.layout import build_feature
from colonnade.features.types.binary import Binary
from colonnade.features.types.category import Category
from colonnade.features.types.number import Number
from colonnade.features.windows import View, windowed
from colonnade.tables.ragged import Array, Ragged
from colonnade.tables.source import Source

METADATA_KEY = "colonnade"
FORMAT_VERSION = 2
UNSEEN_LABEL = "qzxv\u01c2 never\u01c2seen"
RAW_TYPES = (Number, Binary, Category)  # ONNX encodes these inside the graph.

_TOKENS = (
    "Split the cell with preprocessing.tokenizer, in lower case if preprocessing.lowercase. A token's code "
    "follows from its place in state.tokens. Pad the rows with 0."
)
RECIPES = {
    "number": "A missing value, or one among state.missing_codes, is state.fill, or else NaN. One "
    "outside state.outliers' low and high is its fill, if that is set. With state.scale: take log(1 + x) if "
    "log, then (x - center) / spread in float64, kept between -limit and limit.",
    "binary": "The label's place in state.keys, 0 or 1. A missing one is state.fill, or else NaN. Any other "
    "label is NaN.",
    "category": "2 plus the label's place in state.keys, or 0 for any other label. A missing one is 2 plus "
    "state.fill if that is set, else 1 if state.reserved_counts[1] is above 0, else 0.",
    "date": "Days since 1970, day of year, day of month and hour, each scaled as a number by its entry of "
    "state.scales; then the month and the weekday, from 0 for January and Monday. A missing date is "
    "state.fill, in seconds since 1970, or else six NaN.",
    "ngrams": "The places from 1, in state.keys, of the text's distinct hashed n-grams, as specified in "
    "colonnade.features.ngrams. Pad the rows with 0.",
} | dict.fromkeys(("text", "sequence", "set", "bag"), _TOKENS)
OTHER = "As the feature type encodes it. colonnade.export.Inputs does that from this entry."


def input_names(features: Sequence[FeatureType]) -> list[str]:
    """Return the names of a file's inputs: the columns', or the features' where two read one column."""
    columns = [feature.table_column for feature in features]
    return columns if len(set(columns)) == len(columns) else [feature.name for feature in features]


def describe(feature: FeatureType) -> dict[str, Any]:
    """Return an input's entry in an exported file's metadata, which says how its cells are encoded."""
    spec = feature.spec
    kind = "ngrams" if spec.preprocessing.get("ngrams") else spec.type
    return {
        "feature": spec.name,
        "column": feature.table_column,
        "type": spec.type,
        "recipe": RECIPES.get(kind, OTHER),
        "preprocessing": spec.model_dump(mode="json")["preprocessing"],
        "convention": feature.convention,
        "state": feature.state(),
    }


def _spec(entry: Mapping[str, Any]) -> InputConfig:
    own = {key: entry[key] for key in ("column", "type", "preprocessing")}
    return InputConfig.model_construct(name=entry["feature"], **own)


def with_windows(source: Source, metadata: Mapping[str, Any]) -> Source:
    """Return the table with the inputs' windows over earlier rows, by a config of those inputs alone."""
    specs = [_spec(entry) for entry in metadata["inputs"]]
    series = metadata["series_column"] if any(map(View.of, specs)) else None
    config = Config(
        model_type="ecd",
        model_options={},
        input_features=specs,
        output_features=[],
        combiner=None,
        trainer=TrainerConfig.model_construct(),
        preprocessing=Preprocessing.model_construct(series_column=series, time=metadata.get("time_column")),
    )
    return windowed(source, config)


def rebuild(entry: Mapping[str, Any]) -> FeatureType:
    """Return the fitted feature that an entry from `describe` stands for."""
    feature = build_feature(_spec(entry))
    feature.convention = entry["convention"]
    feature.load_state(entry["state"])
    return feature


def as_tensor(encoded: Array) -> NDArray[Any]:
    """Return an encoded column as float32 or int32, padded if its rows differ in length."""
    array = encoded.padded() if isinstance(encoded, Ragged) else encoded
    return np.array(array, np.float32 if array.dtype.kind == "f" else np.int32, order="C")
