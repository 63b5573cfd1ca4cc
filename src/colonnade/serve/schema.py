"""The OpenAPI description of one model's routes."""

from typing import Any

import pyarrow as pa

from colonnade.errors import quote
from colonnade.report.findings import positive_sentence
from colonnade.serve.bodies import FORM, MAX_ROWS, MULTIPART
from colonnade.serve.rows import RowAnswerer
from colonnade.tables.values import jsonable

Schema = dict[str, Any]

SHOWN_LABELS = 20
TOKENS: Schema = {"type": ["string", "array"], "description": "Text that is split, or a list of tokens."}
NUMBERS: Schema = {
    "type": ["array", "string"],
    "description": "A list of numbers, oldest first for a series.",
}
CELLS: dict[str, Schema] = {
    "number": {"type": ["number", "string", "boolean"]},
    "binary": {"type": ["string", "boolean", "number"]},
    "category": {"type": ["string", "number", "boolean"]},
    "date": {"type": ["string", "number"], "examples": ["2025-03-14"]},
    "text": {"type": ["string"]},
    **dict.fromkeys(("sequence", "set", "bag"), TOKENS),
    **dict.fromkeys(("vector", "timeseries"), NUMBERS),
    "image": {"type": ["string", "array"], "description": "A file's bytes in base64, or an array of pixels."},
    "audio": {"type": ["string"], "description": "A file's bytes in base64."},
}
ERRORS = {
    "400": "The body can't be read.",
    "413": "The request is too large.",
    "422": "A row doesn't fit the model.",
    "503": "The queue is full.",
}


def _cell(feature: Any) -> Schema:
    own = CELLS.get(feature.type)
    if own is None:
        return {}
    labels = {"examples": feature.keys[:SHOWN_LABELS]} if feature.type in ("binary", "category") else {}
    return own | labels | {"type": [*own["type"], "null"]}


def _value(kind: pa.DataType) -> Schema:
    if pa.types.is_list(kind):
        return {"type": "array", "items": _value(kind.value_type)}
    tests = {"number": pa.types.is_floating, "integer": pa.types.is_integer, "boolean": pa.types.is_boolean}
    return {"type": next((name for name, test in tests.items() if test(kind)), "string")}


def _object(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _route(summary: str, given: Schema, form: Schema, answer: Schema) -> Schema:
    error = {"application/json": {"schema": _object({"error": {"type": "string"}})}}
    content = {"application/json": {"schema": given}, MULTIPART: {"schema": form}, FORM: {"schema": form}}
    responses = {
        "200": {"description": "The predictions.", "content": {"application/json": {"schema": answer}}}
    }
    responses |= {status: {"description": text, "content": error} for status, text in ERRORS.items()}
    return {
        "post": {
            "summary": summary,
            "requestBody": {"required": True, "content": content},
            "responses": responses,
        }
    }


def describe(document: Schema, answerer: RowAnswerer, has_key: bool) -> None:
    """Add the prediction routes to FastAPI's own document."""
    pipeline, names = answerer.pipeline, answerer.names
    cells = {names[each.position]: _cell(each.feature) for each in pipeline.reader.columns.values()}
    answers = {field.name: _value(field.type) for field in pipeline.schema}
    for feature in pipeline.layout.outputs:
        labelled: Any = feature
        if feature.type in ("binary", "category"):
            answers[f"{feature.name}_predictions"]["enum"] = jsonable(labelled.labels.to_pylist())
        if feature.type == "binary":
            meaning = positive_sentence(labelled.classes[1], labelled.threshold)
            answers[f"{feature.name}_predictions"]["description"] = meaning
            order = " and then ".join(map(quote, labelled.classes))
            answers[f"{feature.name}_probabilities"]["description"] = f"Those of {order}."
    row, answer = ({"$ref": f"#/components/schemas/{name}"} for name in ("Row", "Prediction"))
    upload = {"type": "string", "format": "binary"}
    form = _object(
        {name: upload if at in answerer.media else {"type": "string"} for at, name in enumerate(names)}
    )
    table = _object({"dataset": {"type": "string", "description": '{"columns": [...], "data": [[...]]}'}})
    rows = {"type": "array", "items": row, "maxItems": MAX_ROWS}
    document["paths"] = {
        "/predict": _route("Predict one row", row, form, answer),
        "/batch_predict": _route("Predict a list of rows", rows, table, {"type": "array", "items": answer}),
    } | document["paths"]
    document["components"] = {"schemas": {"Row": _object(cells), "Prediction": _object(answers)}}
    if has_key:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
