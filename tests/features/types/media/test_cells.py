"""Where a cell's file is found, and what happens when it can't be read."""

import base64
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from features.types.media.samples import encoded, stripes
from helpers import assert_same, column, config, trained
from PIL import Image

import colonnade
from colonnade.errors import ConfigError, DataError
from colonnade.tables import limits

SMALL = {"type": "image", "encoder": {"out_channels": 4, "output_size": 8}}
INPUTS, OUTPUTS = {"image": SMALL}, {"way": "category"}
GRIDS, WAYS = stripes(24)
FILES = [encoded(grid) for grid in GRIDS]


@pytest.fixture(scope="module")
def model():
    return trained({"image": FILES, "way": WAYS}, INPUTS, OUTPUTS, batch_size=8)


def write_table(folder, rows, name="table.csv"):
    (folder / "png").mkdir(parents=True)
    for at, row in enumerate(rows):
        (folder / f"png/{at}.png").write_bytes(FILES[row])
    (folder / name).write_text(
        "image,way\n" + "".join(f"png/{at}.png,{WAYS[row]}\n" for at, row in enumerate(rows))
    )
    return folder / name


def test_every_form_of_a_cell_gives_one_answer(model, tmp_path, monkeypatch):
    expected = model.predict({"image": FILES})
    assert np.ptp(column(expected, "way_probability")) > 1e-3
    assert_same(expected, model.predict(write_table(tmp_path / "data", range(24))))
    monkeypatch.chdir(tmp_path / "data")
    forms = [
        [f"png/{at}.png" for at in range(24)],
        [tmp_path / f"data/png/{at}.png" for at in range(24)],
        [(tmp_path / f"data/png/{at}.png").as_uri() for at in range(24)],
        [{"bytes": file, "path": "elsewhere.png"} for file in FILES],
        [{"bytes": None, "path": f"png/{at}.png"} for at in range(24)],
        [f"data:image/png;base64,{base64.b64encode(file).decode()}" for file in FILES],
        GRIDS,
        [grid.transpose(2, 0, 1) for grid in GRIDS],
        [grid / 255 for grid in GRIDS],
        [grid.astype(np.uint16) * 257 for grid in GRIDS],
        [grid.tolist() for grid in GRIDS],
        [Image.fromarray(grid) for grid in GRIDS],
    ]
    for cells in [*forms, [forms[at % len(forms)][at] for at in range(24)]]:
        assert_same(expected, model.predict({"image": cells}))
        assert model.predict_one({"image": cells[5]})["way_probabilities"] == pytest.approx(
            expected["way_probabilities"][5].as_py(), abs=1e-5
        )
    structs = pa.table({"image": forms[3]})
    pq.write_table(structs, tmp_path / "structs.parquet")
    assert_same(expected, model.predict(tmp_path / "structs.parquet"))
    for frame in (pd.DataFrame({"image": GRIDS}), pl.from_arrow(structs), pl.DataFrame({"image": forms[10]})):
        found = model.predict(frame)["way_probability"].to_numpy()
        np.testing.assert_allclose(found, column(expected, "way_probability"), atol=1e-5)


def test_arrays_of_unlike_depth_and_tensor_columns_are_read(model):
    grids = [GRIDS[0], GRIDS[1][..., 0], None]
    expected = model.predict({"image": [FILES[0], encoded(grids[1]), None]})
    assert_same(expected, model.predict({"image": grids}))
    stack = np.stack([grid[:10, :10] for grid in GRIDS[:3]])
    expected = model.predict({"image": [encoded(grid) for grid in stack]})
    assert_same(expected, model.predict({"image": stack}))
    assert_same(
        expected, model.predict(pa.table({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(stack)}))
    )


@pytest.mark.parametrize("name", ["kept.csv", "kept.jsonl"])
@pytest.mark.parametrize("cells", [FILES, GRIDS], ids=["bytes", "arrays"])
def test_cells_that_were_written_as_text_are_read_back(model, tmp_path, name, cells):
    model.predict({"image": cells}, keep="image", output=tmp_path / name)
    assert_same(model.predict({"image": FILES}), model.predict(tmp_path / name))


def test_each_file_of_a_table_has_its_own_folder(model, tmp_path, caplog):
    parts = [write_table(tmp_path / "one", range(9)), write_table(tmp_path / "two", range(9, 24))]
    assert_same(model.predict({"image": FILES}), model.predict(parts, batch_size=4))
    split = {"split": {"type": "random", "probabilities": [0.6, 0.4, 0.0]}}
    assert trained(parts, INPUTS, OUTPUTS, preprocessing=split, epochs=1).statistics["notices"] == []


@pytest.mark.slow  # The quick tests run on Windows too, which has no such pipes.
def test_a_named_pipe_is_not_waited_for(model, tmp_path, caplog):
    os.mkfifo(tmp_path / "pipe.png")
    model.predict({"image": [str(tmp_path / "pipe.png")]})
    assert "not a regular file" in caplog.text


def test_a_cell_that_cannot_be_read_is_named_and_counts_as_missing(model, tmp_path, caplog):
    (tmp_path / "empty.png").touch()
    reasons = [
        (str(tmp_path / "gone.png"), "gone.png', no such file"),
        ("gone.png", "no such file in '"),
        (str(tmp_path), "not a regular file"),
        (os.devnull, "not a regular file"),
        (str(tmp_path / "empty.png"), "not an image"),
        ("a\0b", "not a path"),
        (b"words", "5 bytes, not an image"),
        (FILES[0][:200], "damaged or cut short"),
        (7, "not a path, bytes or an array"),
        ([[1, 2], [3]], "differ in length"),
        ([1, 2, 3], "its shape"),
        ([[-1.0, 2.0]], "between 0 and 65,535"),
        ([[np.nan, 2.0]], "between 0 and 65,535"),
        ([["a", "b"]], "more than numbers"),
        ("s3://bucket/a.png", "only http and https"),
    ]
    expected = model.predict({"image": [None, ""]})
    assert "2 missing" in caplog.text and np.isfinite(column(expected, "way_probability")).all()
    for cell, reason in reasons:
        caplog.clear()
        assert_same(expected, model.predict({"image": [None, cell]}))
        assert "1 unreadable (first in row 2: " in caplog.text and reason in caplog.text


def test_paths_that_all_lead_nowhere_are_refused(model):
    gone = {"image": [f"gone/{row}.png" for row in range(30)]}
    with pytest.raises(DataError, match=r"column 'image'.* none of its own can be read.*--allow_mismatch"):
        model.predict(gone)
    assert len(model.predict(gone, allow_mismatch=True)) == 30


def test_training_needs_one_readable_cell_unless_all_are_missing():
    with pytest.raises(
        DataError, match=r"None of the 24 image .* column 'image', row 1: 'gone.png', no such"
    ):
        trained({"image": ["gone.png"] * 24, "way": WAYS}, INPUTS, OUTPUTS)
    with pytest.raises(DataError, match=r"None of the 24 image .* cut short"):
        trained({"image": [encoded(grid, "JPEG")[:-20] for grid in GRIDS], "way": WAYS}, INPUTS, OUTPUTS)
    empty = trained({"image": [None] * 24, "way": WAYS}, INPUTS, OUTPUTS, batch_size=1, epochs=1)
    assert np.isfinite(column(empty.predict({"image": FILES}), "way_probability")).all()


def test_drop_row_leaves_out_missing_and_broken_files():
    inputs = {"image": SMALL | {"preprocessing": {"missing_value_strategy": "drop_row"}}}
    model = trained({"image": [None, FILES[1][:200], *FILES[2:]], "way": WAYS}, inputs, OUTPUTS, epochs=1)
    assert model.statistics["rows"]["training"] == 22


@pytest.fixture
def server(monkeypatch):
    """Its address, and the paths that were asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response({"/moved": 302, "/gone": 404}.get(self.path, 200))
            self.send_header("Location", "/0.png")
            self.end_headers()
            self.wfile.write(FILES[0])

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", asked
        running.shutdown()


def test_a_url_is_fetched_only_in_a_call_that_allows_it(server, tmp_path, caplog, monkeypatch):
    address, asked = server
    table = {"image": [f"{address}/0.png", *FILES[1:]], "way": WAYS}
    trained(table, INPUTS, OUTPUTS, epochs=1)
    assert not asked and "1 not fetched (first in row 1" in caplog.text and "--allow_urls" in caplog.text
    trained(table, INPUTS, OUTPUTS, epochs=1, run={"allow_urls": True}).save(tmp_path / "model")
    assert asked
    asked.clear()
    model = colonnade.Model.load(tmp_path / "model")
    urls = {"image": [f"{address}/{name}" for name in ("0.png", "moved", "gone")]}
    with pytest.raises(DataError, match="--allow_urls"):
        model.predict(urls)
    assert_same(model.predict({"image": [None] * 3}), model.predict(urls, allow_mismatch=True))
    model.predict_one({"image": urls["image"][0]})
    assert not asked
    assert_same(model.predict({"image": [FILES[0], FILES[0], None]}), model.predict(urls, allow_urls=True))
    assert "404" in caplog.text
    monkeypatch.setattr(limits, "MAX_DOWNLOAD_BYTES", 10)
    with pytest.raises(DataError, match=r"row 1: .* limit of .* for a download"):
        model.predict(urls, allow_urls=True)
    with pytest.raises(ConfigError, match="allow_urls"):
        colonnade.Model(config({"image": SMALL | {"preprocessing": {"allow_urls": True}}}, OUTPUTS))
