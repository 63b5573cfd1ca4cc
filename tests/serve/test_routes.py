"""A row has the same answer over HTTP, however it is sent and whatever is sent beside it."""

import base64
import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from features.types.media.samples import encoded, stripes
from helpers import INPUTS, LINEAR, assert_close, customers, rows_of, trained
from prometheus_client.parser import text_string_to_metric_families
from report.samples import Page
from torch import nn

import colonnade
from colonnade.serve import bodies, guards
from colonnade.tables.parse import media
from colonnade.testing import temporary_registrations

DATA = customers()
DATA["income"] = [f"{each:,.1f}".translate(str.maketrans(",.", ".,")) for each in DATA["income"]]
DATA["tags"] = [[job, owner] for job, owner in zip(DATA["job"], DATA["owner"], strict=True)]
ROWS = rows_of(DATA)


@pytest.fixture(scope="module")
def model():
    return trained(DATA, INPUTS | {"tags": "set"})


def samples(client, name):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        tuple(each.labels.values()): each.value
        for own in families
        for each in own.samples
        if each.name == name
    }


def test_json_gives_the_answers_of_predict_one_and_fits_the_schema(serve, model):
    client = serve(model)
    answer, document = client.post("/predict", json=ROWS[0]).json(), client.get("/openapi.json").json()
    assert_close(answer, model.predict_one(ROWS[0]))
    assert client.post("/batch_predict", json=[]).json() == []
    schemas = document["components"]["schemas"]
    jsonschema.validate(ROWS[0], schemas["Row"])
    jsonschema.validate(answer, schemas["Prediction"])
    assert schemas["Row"]["required"] == [*INPUTS, "tags"] and schemas["Prediction"]["required"] == list(
        answer
    )
    assert schemas["Prediction"]["properties"]["churn_predictions"]["enum"] == ["No", "Yes"]
    assert list(document["paths"]) == ["/predict", "/batch_predict", "/health", "/metrics"]
    assert client.get("/health").json() == {"status": "ok"} and "/openapi.json" in client.get("/docs").text


def test_the_docs_page_loads_nothing_and_names_the_positive_class(serve, model, tmp_path):
    client = serve(model)
    (path := tmp_path / "docs.html").write_text(text := client.get("/docs").text, encoding="utf-8")
    page = Page(path)
    assert "//" not in text and "default-src 'none'" in text and not page.tags & {"script", "img", "iframe"}
    assert (
        "The positive class is 'Yes', predicted from a probability of 0.5" in page.row("churn_predictions")[1]
    )
    fields = dict.fromkeys(re.findall(r'<input name="(\w+)"', text), (None, ""))
    assert "churn_predictions" in client.post("/predict", files=fields).json()


def test_a_cell_is_read_the_same_beside_cells_of_other_types(serve, model):
    """Among strings, the float 41.234 would be written out and read as 41,234."""
    changes = [{"income": each} for each in (41.234, "41.234", 7, 10**30, None, True, "abc", [1], {"a": 1})]
    changes += [{"tags": each} for each in ("clerk yes", [], [1, "clerk"], [["x"]], None)]
    changes += [{"job": 7}, {"job": "\ud800"}, {"since": 44000}, {"since": "03/04/2021"}, {"AGE ": 3}]
    rows = [ROWS[at] | change for at, change in enumerate(changes)]
    del rows[-1]["age"]
    answers = serve(model).post("/batch_predict", content=json.dumps(rows)).json()
    assert_close(answers, [model.predict_one(row) for row in rows])


def test_true_is_the_number_1_as_it_is_for_predict(serve, model, caplog):
    client, row = serve(model), ROWS[0] | {"age": True}
    caplog.clear()
    expected, response = model.predict([row]).to_pylist()[0], client.post("/predict", json=row)
    assert_close(response.json(), expected)
    assert_close(expected, model.predict_one(row | {"age": 1}))
    assert "'age'" not in caplog.text and "colonnade-notices" not in response.headers
    jsonschema.validate(row, client.get("/openapi.json").json()["components"]["schemas"]["Row"])


def test_ludwigs_forms(serve, model):
    client, row = serve(model), {name: ROWS[1][name] for name in (*INPUTS, "tags")}
    expected = model.predict_one(row | {"age": None})
    fields = row | {"age": ""}
    assert_close(client.post("/predict", data=fields).json(), expected)
    assert_close(client.post("/predict", data=fields, files={"unused": b"x"}).json(), expected)
    as_curl_sends = {"content-type": bodies.FORM}
    assert_close(
        client.post("/predict", content=json.dumps(row | {"age": None}), headers=as_curl_sends).json(),
        expected,
    )
    table = {"columns": list(row), "data": [[None, *list(row.values())[1:]]] * 2}
    answer = client.post("/batch_predict", data={"dataset": json.dumps(table)}).json()
    assert_close(answer, {"index": [0, 1], "columns": list(expected), "data": [list(expected.values())] * 2})


@pytest.mark.slow
def test_what_curl_sends_as_a_form(serve):
    data = {"city": ["Zürich", "São Paulo", "Bern"] * 20, "size": [1.0, 5.0, 9.0] * 20}
    model = colonnade.Model(
        {
            "input_features": [{"name": "city", "type": "category"}],
            "output_features": [{"name": "size", "type": "number"}],
            "trainer": {"epochs": 1},
        },
        progress=False,
    )
    model.train(data)
    client, row = serve(model), {"city": "São Paulo"}

    def post(content):
        return client.post("/predict", content=content, headers={"content-type": bodies.FORM})

    forms = ["city=São Paulo".encode(), "city=S%C3%A3o+Paulo&other=é".encode()]
    for content in [*forms, *(json.dumps(row).encode(each) for each in ("utf-8-sig", "utf-16"))]:
        response = post(content)
        assert "colonnade-notices" not in response.headers
        assert_close(response.json(), model.predict_one(row))
    for content in (b"", b'// note\n{"city": "a=b"}'):
        assert "isn't valid JSON" in post(content).json()["error"]


@pytest.mark.parametrize(("age", "kind"), [(45_000, "far out of range"), (-999, "coded as missing")])
def test_a_number_unlike_those_of_training_is_answered_and_flagged(serve, model, age, kind):
    response = serve(model).post("/predict", json=ROWS[0] | {"age": age})
    assert json.loads(response.headers["colonnade-notices"]) == [f"age: {kind}"]
    assert_close(response.json(), model.predict_one(ROWS[0] | {"age": age}))


def test_odd_cells_are_named_to_their_sender_and_counted(serve, model):
    client = serve(model)
    odd = client.post("/predict", json=ROWS[0] | {"age": "abc", "job": "new", "since": None})
    assert json.loads(odd.headers["colonnade-notices"]) == ["age: unreadable", "job: unseen"]
    assert "colonnade-notices" not in client.post("/predict", json=ROWS[0]).headers
    client.post("/predict", json={})
    assert samples(client, "colonnade_odd_cells_total") == {
        ("age", "unreadable"): 1,
        ("job", "unseen"): 1,
        ("since", "missing"): 1,
    }
    assert samples(client, "colonnade_requests_total") == {("/predict", "200"): 2, ("/predict", "422"): 1}


def test_bad_requests_say_what_is_wrong(serve, model):
    client = serve(model, max_body=2**25)
    lacking = {name: value for name, value in ROWS[0].items() if name != "job"}
    deep = json.dumps(ROWS[0] | {"tags": 0}).replace('"tags": 0', '"tags": ' + "[" * 500 + "]" * 500)
    cases = [
        ("/predict", {"content": b'{"age": '}, 400, "isn't valid JSON"),
        ("/predict", {"content": b"\xff\xfe\xfd"}, 400, "isn't valid JSON"),
        (
            "/predict",
            {"content": b"x", "headers": {"content-type": bodies.MULTIPART}},
            400,
            "form can't be read",
        ),
        ("/predict", {"content": b"[" * 100_000}, 422, "nested"),
        ("/predict", {"content": deep}, 422, "nested"),
        ("/predict", {"json": [ROWS[0]]}, 422, "A row is an object"),
        ("/predict", {"json": lacking}, 422, "has no column 'job'"),
        ("/predict", {"json": ROWS[0] | {"job": "x" * (2**24 + 99)}}, 422, "Column 'job'"),
        ("/batch_predict", {"json": ROWS[0]}, 422, "takes a list"),
        ("/batch_predict", {"json": [ROWS[0], lacking]}, 422, "Row 2: The row has no column 'job'"),
        ("/batch_predict", {"json": [{}] * 10_001}, 413, "limit is 10,000"),
        ("/batch_predict", {"data": {"a": "1"}}, 422, "needs one field, dataset"),
        ("/batch_predict", {"data": {"dataset": '{"columns": ["a"], "data": [[]]}'}}, 422, "Row 1 must be"),
    ]
    for path, request, status, message in cases:
        response = client.post(path, **request)
        assert response.status_code == status and message in response.json()["error"], (
            message,
            response.text,
        )
    assert samples(client, "colonnade_waiting_requests") == {(): 0}


def test_a_large_body_is_refused_whether_or_not_it_is_announced(serve, model):
    client, body = serve(model, max_body=1000), json.dumps(ROWS[0] | {"job": "x" * 1000}).encode()
    for content in (body, iter([body[:600], body[600:]])):
        response = client.post("/predict", content=content)
        assert response.status_code == 413 and "--max_body_mb" in response.json()["error"]
    assert client.post("/predict", json=ROWS[0]).status_code == 200


def test_a_body_that_never_ends_gives_up_its_place(serve, model, monkeypatch):
    monkeypatch.setattr(guards, "BODY_SECONDS", 0.05)
    client = serve(model, max_queue=1)
    with socket.create_connection((client.base_url.host, client.base_url.port)) as slow:
        slow.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\n{")
        assert b" 408 " in slow.recv(1000)
    monkeypatch.undo()
    assert client.post("/predict", json=ROWS[0]).status_code == 200


def test_the_key_guards_all_but_health(serve, model):
    client = serve(model, key="sésame")
    for headers in ({}, {"Authorization": "Bearer other"}, {"Authorization": "Basic !"}, {"X-API-Key": ""}):
        assert client.post("/predict", json=ROWS[0], headers=headers).status_code == 401
    assert [client.get(path).status_code for path in ("/health", "/metrics", "/docs", "/openapi.json")] == [
        200,
        401,
        401,
        401,
    ]
    for headers in ({"Authorization": "Bearer sésame".encode()}, {"X-API-Key": "sésame".encode()}):
        assert client.post("/predict", json=ROWS[0], headers=headers).status_code == 200
    assert client.get("/openapi.json", auth=("anyone", "sésame")).json()["security"] == [{"key": []}]


def test_waiting_requests_share_a_batch_in_which_a_bad_row_fails_alone(serve, caplog):
    entered, gate, sizes = threading.Event(), threading.Event(), []
    with temporary_registrations():

        @colonnade.register_encoder("touchy", "number")
        class Touchy(nn.Module):
            def forward(self, x):
                sizes.append(len(x))
                if (x == 500).any():
                    entered.set()
                    gate.wait(60)
                if (x == 666).any():
                    raise ZeroDivisionError("a private detail")
                return x

        inputs = {"age": {"type": "number", "encoder": "touchy", "preprocessing": {"normalization": None}}}
        model = trained(DATA, inputs, {"spend": "number"}, LINEAR)
        client, ages = serve(model, max_queue=7), [20, 30, 666, 40, 50, "abc"]
        sizes.clear()
        with ThreadPoolExecutor(7) as pool:
            first = pool.submit(client.post, "/predict", json={"age": 500})
            assert entered.wait(60)
            others = [pool.submit(client.post, "/predict", json={"age": age}) for age in ages]
            while samples(client, "colonnade_waiting_requests")[()] < 7:
                pass
            full = client.post("/predict", json={"age": 1})
            gate.set()
        assert (full.status_code, full.headers["retry-after"], first.result().status_code) == (503, "1", 200)
        assert max(sizes) == 5 and "a private detail" in caplog.text
        for age, response in zip(ages, (each.result() for each in others), strict=True):
            if age == 666:
                assert response.status_code == 500 and "private" not in response.text
            else:
                assert_close(response.json(), model.predict_one({"age": age}))
                assert ("colonnade-notices" in response.headers) == (age == "abc")


def test_images_are_uploaded_and_no_path_or_url_is_opened(serve, tmp_path, monkeypatch):
    pictures, labels = stripes(20)
    files = [encoded(each) for each in pictures]
    model = trained({"photo": files, "y": labels}, {"photo": "image"}, {"y": "category"})
    client, expected = serve(model), model.predict_one({"photo": files[0]})
    assert_close(client.post("/predict", files={"photo": ("a.png", files[0])}).json(), expected)
    assert_close(
        client.post("/predict", json={"photo": base64.b64encode(files[0]).decode()}).json(), expected
    )
    table = json.dumps({"columns": ["photo"], "data": [["a.png"]]})
    answer = client.post("/batch_predict", data={"dataset": table}, files={"a.png": files[0]}).json()
    assert_close(answer["data"], [list(expected.values())])

    monkeypatch.chdir(tmp_path)
    like_base64 = "a" * 32
    for name in ("a.png", like_base64):
        (tmp_path / name).write_bytes(files[0])
    assert_close(model.predict_one({"photo": like_base64}), expected)
    opened = []
    for reader in ("_file", "_fetch"):
        monkeypatch.setattr(media, reader, lambda *arguments: opened.append(arguments))
    path = tmp_path / "a.png"
    for cell in (
        "a.png",
        str(path),
        path.as_uri(),
        f"{client.base_url}/health",
        {"path": str(path)},
        json.dumps({"path": "a.png"}),
    ):
        response = client.post("/predict", json={"photo": cell})
        assert response.status_code == 422 and "opens no path or URL" in response.text
    assert (
        "photo: unreadable"
        in client.post("/predict", json={"photo": like_base64}).headers["colonnade-notices"]
    )
    assert not opened
