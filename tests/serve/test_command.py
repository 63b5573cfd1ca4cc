"""`colonnade serve` as a process."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest
from helpers import assert_close, customers, rows_of, trained

from colonnade.cli import main
from colonnade.serve import listening
from colonnade.serve.listening import is_public


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    model = trained(customers())
    model.folder = tmp_path_factory.mktemp("served") / "model"
    model.save(model.folder)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_listens_on_loopback_and_answers_what_it_began_before_it_ends(model, number):
    command = [sys.executable, "-m", "colonnade", "serve", "--model_path", model.folder, "--port", "0"]
    environment, row = os.environ | {"COLONNADE_API_KEY": "k"}, rows_of(customers())[0]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url, body = re.search(r"http://\S+", server.stdout.readline())[0], json.dumps(row).encode()
            assert httpx.post(f"{url}/predict", json=row, trust_env=False).status_code == 401
            [address] = [
                each.laddr for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"
            ]
            assert address.ip == "127.0.0.1"
            with socket.create_connection(address) as client:
                head = f"POST /predict HTTP/1.1\r\nHost: x\r\nX-API-Key: k\r\nContent-Length: {len(body)}\r\n"
                client.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
                assert b"100 Continue" in client.recv(100)
                server.send_signal(number)
                while any(each.status == "LISTEN" for each in psutil.Process(server.pid).net_connections()):
                    pass
                client.sendall(body)
                reply = client.makefile("rb").read()
            assert_close(json.loads(reply.partition(b"\r\n\r\n")[2]), model.predict_one(row))
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()


def test_an_interval_and_a_threshold_are_in_the_answers_and_in_the_schema(model, monkeypatch):
    row, found = rows_of(customers())[0], {}
    usual = model.predict_one(row)["churn_predictions"]
    threshold = int(usual == "Yes")

    async def ask(app):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client:
            found["answer"] = (await client.post("/predict", json=row)).json()
            found["schemas"] = (await client.get("/openapi.json")).json()["components"]["schemas"]

    monkeypatch.setattr(listening, "run", lambda app, *_: asyncio.run(ask(app)))
    with pytest.raises(SystemExit) as exit:
        main(
            [
                "serve",
                "--model_path",
                str(model.folder),
                "--port",
                "0",
                "--interval",
                "0.8",
                "--threshold",
                str(threshold),
            ]
        )
    assert exit.value.code == 0
    assert_close(found["answer"], model.predict_one(row, interval=0.8, threshold=threshold))
    assert found["answer"]["churn_predictions"] != usual
    assert found["answer"]["spend_lower"] < found["answer"]["spend_upper"]
    assert found["schemas"]["Prediction"]["required"] == list(found["answer"])


def test_a_taken_port_an_empty_key_and_a_bad_interval_are_mistakes(model, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["serve", "--model_path", str(model.folder), "--port", str(taken.getsockname()[1])]
        for more, message in (
            ([], "Choose another --host or --port"),
            (["--api_key", ""], "API key is empty"),
            (["--interval", "90"], "between 0 and 1"),
            (["--interval", "0.9999"], "held-out rows"),
        ):
            with pytest.raises(SystemExit) as exit:
                main(flags + more)
            assert exit.value.code == 2 and message in capsys.readouterr().err


def test_only_loopback_is_private():
    assert [is_public(each) for each in ("127.0.0.1", "::1", "0.0.0.0", "10.0.0.1")] == [
        False,
        False,
        True,
        True,
    ]
