"""A stand-in for the Hugging Face hub on loopback, and a user's process that has it as HF_ENDPOINT."""

import hashlib
import json
import logging
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

COMMIT = "c0ffee" + "0" * 34
REFUSALS = {
    "gated": (403, {"X-Error-Code": "GatedRepo"}),
    "unknown": (401, {"X-Error-Code": "RepoNotFound"}),
    "limited": (429, {}),
    "broken": (503, {}),
    "unmirrored": (404, {}),
}


class Hub:
    """Serves `folders[kind]` as the model `ANYONE/kind`. A `fault` hits files whose names end in `only`."""

    def __init__(self, folders):
        self.folders, self.port, self.requests = folders, 0, []
        self.fault, self.only, self.server = None, "", None
        self.open()

    def open(self):
        self.server = self.server or self._listen()

    def _listen(self):
        server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        server.hub, self.port = self, server.server_port
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    def close(self):
        if self.server:
            self.server.shutdown()
            self.server.server_close()
        self.server = None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        hub.requests.append(self.path)
        name, _, rest = self.path.partition("/resolve/")
        revision, _, file = rest.partition("/")
        fault = hub.fault if file.endswith(hub.only) else None
        folder = hub.folders.get(name.rpartition("/")[2])
        if fault in REFUSALS or folder is None:
            return self.answer(*REFUSALS[fault or "unknown"])
        if revision not in ("main", COMMIT):
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if not Path(folder, file).is_file():
            told = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}
            return self.answer(404, {} if fault == "mirror" else told)
        content = Path(folder, file).read_bytes()
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        self.answer(200, headers | {"Content-Length": len(content)})
        if self.command == "GET":
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_HEAD = do_GET

    def answer(self, status, headers):
        self.send_response(status)
        for key, value in ({"Content-Length": 0} | headers).items():
            self.send_header(key, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def use(kind, name, folder, **keys):
    """Do what a user does with a model of this kind."""
    import colonnade
    from colonnade.forecasting.members import pretrained_model

    if kind == "chronos":
        return pretrained_model.__wrapped__(name)
    encoder = {"type": "auto_transformer", "pretrained_model_name_or_path": name}
    config = {
        "input_features": [
            {"name": "x", "type": "text"} | ({"encoder": encoder} if kind == "encoder" else {})
        ],
        "output_features": [{"name": "y", "type": "category" if kind == "encoder" else "text"}],
        "trainer": {"epochs": 1},
    }
    llm = {"model_type": "llm", "base_model": name, "adapter": "lora", "generation": {"max_new_tokens": 1}}
    model = colonnade.Model(
        config | (llm if kind == "llm" else {"combiner": "concat"}) | keys, progress=False
    )
    rows = {"x": [f"red cat {n}" for n in range(20)], "y": ["yes", "no"] * 10}
    model.train(rows, output_directory=folder, report=False)
    return colonnade.Model.load(folder).predict({"x": ["red"]})


def serve_requests():
    """Answer each line of arguments for `use` with the error's message, and the libraries' warnings."""
    import huggingface_hub  # noqa: F401

    from colonnade.errors import ColonnadeError

    warned = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: warned.append(record.getMessage())
    logging.getLogger("huggingface_hub").addHandler(handler)
    time.sleep = lambda _: None  # The library waits 23 seconds between its retries.
    for line in sys.stdin:
        warned.clear()
        try:
            use(**json.loads(line))
            message = None
        except ColonnadeError as error:
            message = str(error)
        print(json.dumps([message, warned]), flush=True)


if __name__ == "__main__":
    serve_requests()
