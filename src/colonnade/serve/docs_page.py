"""/docs: the OpenAPI description as a page that has no script, and loads nothing."""

import json
from collections.abc import Mapping

from colonnade.report.markup import Html, card, page, section, table, tag
from colonnade.serve.bodies import MULTIPART
from colonnade.serve.schema import Schema

MAX_COLUMNS = 10_000


def docs_page(document: Schema) -> str:
    """Return the HTML of a page with the routes, the columns, and a form that sends one row to /predict."""
    routes = [
        [f"{method.upper()} {path}", route["summary"]]
        for path, methods in document["paths"].items()
        for method, route in methods.items()
    ]
    routes.append(["GET /openapi.json", tag("a", "All of this, for programs", href="openapi.json")])
    predict, schemas = document["paths"]["/predict"]["post"], document["components"]["schemas"]
    statuses = [[status, own["description"]] for status, own in predict["responses"].items()]
    overview = [card("Routes", table(["route", "does"], routes)), card("Statuses", table(["", ""], statuses))]
    columns = [
        card("A row", _columns(schemas["Row"]), note="A missing value is null.", kind=".wide"),
        card("Its answer", _columns(schemas["Prediction"]), kind=".wide"),
    ]
    form = _form(predict["requestBody"]["content"][MULTIPART]["schema"]["properties"])
    parts = section("", tag("div.grid", overview, columns)), section("Try a row", form)
    return page("This model's routes", *parts, form_action="'self'")


def _columns(schema: Schema) -> Html:
    rows = []
    for name, own in schema["properties"].items():
        kinds, values = own.get("type", "any"), own.get("enum") or own.get("examples") or ()
        listed = ", ".join(json.dumps(value, ensure_ascii=False) for value in values)
        about = f"{listed}. {own.get('description', '')}" if listed else own.get("description", "")
        rows.append([name, kinds if isinstance(kinds, str) else ", ".join(kinds), about])
    return table(["column", "type", "values"], rows, MAX_COLUMNS)


def _form(fields: Mapping[str, Schema]) -> Html:
    rows = []
    for name, own in fields.items():
        kind = "file" if own.get("format") == "binary" else "text"
        rows.append([name, tag("input", name=name, type=kind, title=name)])
    filled = table(["column", "cell"], rows, MAX_COLUMNS)
    send = tag("p", tag("button", "Predict"))
    form = tag("form", filled, send, action="predict", method="post", enctype=MULTIPART)
    return card("POST /predict", form, note="An empty field is a missing value.")
