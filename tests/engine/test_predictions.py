"""write_prediction, in each format."""

import enum
import errno
import json
import math
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from engine.tasks import Regression, Steps, dataset, loader, python, trainer
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from colonnade import ColonnadeError, DataError, TrainingError
from colonnade.engine import prediction_formats

COLUMNS = Steps(lambda task, batch, _: task.write_prediction_dict(batch))


@pytest.fixture(params=["parquet", "jsonl", "pt"])
def path(request, tmp_path):
    return tmp_path / f"out.{request.param}"


def read(path):
    if path.suffix == ".pt":
        return torch.load(path, weights_only=True)
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    return pq.read_table(path).to_pylist()


def column(path, *batches):
    """The values that come back, of one column that was written in these batches."""
    trainer().test(COLUMNS, [{"a": values} for values in batches], predictions=path)
    return [row["a"] for row in read(path)]


@pytest.mark.parametrize("call", ["validate", "test", "predict"])
def test_rows_come_in_dataset_order(call, path):
    def step(task, batch, _):
        task.write_prediction("x", batch[0])
        task.write_prediction_dict({"y": batch[1], "训练": ['é\n"'] * len(batch[1])})

    getattr(trainer(batch_size=5), call)(Steps(step), dataset(), predictions=str(path))
    assert read(path) == [{"x": x.tolist(), "y": y.item(), "训练": 'é\n"'} for x, y in dataset()]
    assert list(path.parent.iterdir()) == [path]


DTYPES = "bool uint8 int8 int16 int32 int64 uint64 float8_e4m3fn bfloat16 float16 float32 float64"


def test_tensors_of_any_rank_and_type(path):
    numbers = torch.linspace(0, 7, 48)
    tensors = {
        f"{name} {shape}": numbers[: math.prod(shape)].reshape(shape).to(getattr(torch, name))
        for name in DTYPES.split()
        for shape in [(2,), (2, 1), (2, 0), (2, 3, 4, 2)]
    }
    trainer().test(COLUMNS, [tensors, tensors], predictions=path)
    assert read(path) == [{name: each[row].tolist() for name, each in tensors.items()} for row in (0, 1)] * 2
    if path.suffix == ".parquet":
        kinds = [pq.read_schema(path).field(name).type for name in ("int8 (2,)", "bfloat16 (2, 1)")]
        assert kinds == [pa.int8(), pa.list_(pa.float32())]


class Colour(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([[[]], [[], [1, 2]], [[3]]], [[], [], [1, 2], [3]]),
        ([[], torch.tensor([]), [2**60 + 1]], [2**60 + 1]),
        ([[1], torch.tensor([2]), torch.tensor([0.5]), [0.1]], [1, 2, 0.5, 0.1]),
        ([[None], ["a", None]], [None, "a", None]),
        ([[None], torch.ones(1, 2), [[None, 0.5], None]], [None, [1, 1], [None, 0.5], None]),
        ([torch.ones(1, 1), torch.ones(1, 3)], [[1], [1, 1, 1]]),
        ([[torch.ones(2, 1).bfloat16(), torch.ones(0, 1)], [[[], [3]]]], [[[1], [1]], [], [[], [3]]]),
        ([(torch.tensor(1), np.int8(2)), range(3, 5), np.array([5], ">i4")], [1, 2, 3, 4, 5]),
        ([np.array(["a"]), [np.str_("b"), Colour.RED]], ["a", "b", "red"]),
        ([{"p": torch.ones(2), "q": ["a", "b"]}], [{"p": 1, "q": "a"}, {"p": 1, "q": "b"}]),
        ([[{0: [{"x": torch.ones(1)}]}]], [{"0": [{"x": [1]}]}]),
        ([torch.tensor([1 + 2j]).conj(), torch.eye(2).to_sparse()], [[1, -2], [1, 0], [0, 1]]),
        ([torch.nested.nested_tensor([torch.ones(1), torch.ones(2)], layout=torch.jagged)], [[1], [1, 1]]),
        ([torch.ones(1, requires_grad=True), torch.arange(6.0)[::3]], [1, 0, 3]),
    ],
)
def test_values_come_back(batches, expected, path):
    assert column(path, *batches) == expected


def test_a_late_key_widens_the_struct(path):
    batches = [[{}], [{"a": 1}], [{"b": {"c": []}, "a": 0.5}, None], [{"b": {"c": ["x"], "d": True}}]]
    expected = [row for batch in batches for row in batch]
    if path.suffix == ".parquet":
        expected = [row and {"a": None, "b": None} | row for row in expected]
        expected[0], expected[2]["b"] = {"a": None, "b": None}, {"c": [], "d": None}
    assert column(path, *batches) == expected


def test_dicts_that_never_have_a_key_are_missing_in_parquet(tmp_path):
    assert column(tmp_path / "a.parquet", [{"b": {}, "c": [{}]}]) == [{"b": None, "c": [None]}]


def test_a_late_column_is_missing_in_earlier_rows(path):
    trainer().test(COLUMNS, [{"a": [1, 2]}, {}, {"b": torch.ones(1, 2), "a": [3]}], predictions=path)
    assert read(path) == [{"a": 1, "b": None}, {"a": 2, "b": None}, {"a": 3, "b": [1, 1]}]


def test_numbers_that_are_not_finite_are_null_in_json_alone(path):
    expected = [None, None] if path.suffix == ".jsonl" else [math.nan, math.inf]
    assert repr(column(path, torch.tensor([math.nan, math.inf]))) == repr(expected)


@pytest.mark.parametrize(
    "batches", [[[1], ["a"]], [[1, "a"]], [[True], [2]], [[2**60 + 1], [0.5]], [[2**70]]]
)
def test_values_of_no_common_type_are_refused_by_parquet_alone(batches, path):
    if path.suffix == ".parquet":
        with pytest.raises(TrainingError, match=r"column 'a' fit no one Parquet type.*\.jsonl"):
            column(path, *batches)
        assert not list(path.parent.iterdir())
    else:
        assert column(path, *batches) == [value for batch in batches for value in batch]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"a": [1, 2], "b": [1]}, r"batch 1 for out\.\w+, the columns 'a' and 'b' have 2 and 1 rows"),
        ({"a": [1]}, "'a' and 'b' have 1 and 0 rows"),
        ({"a": {"p": [1], "q": []}}, "'p' and 'q' have 1 and 0 rows"),
        ({"a": torch.tensor(1)}, "one value for each row"),
        ({"a": "text"}, "one value for each row"),
        ({"a": [object()]}, "can't write a object"),
        ({3: [1]}, "name first"),
        ([1], "a dict of columns"),
    ],
)
def test_a_wrong_batch_is_named_and_leaves_no_file(last, message, path):
    with pytest.raises(TrainingError, match=message):
        trainer().test(COLUMNS, [{"a": [1], "b": [1]}, last], predictions=path)
    assert not list(path.parent.iterdir())


def test_a_full_disk_leaves_every_previous_file(path, monkeypatch):
    def step(task, batch, _):
        task.write_prediction("a", batch)
        task.write_prediction("a", batch, path.with_name("second.jsonl"))

    def rows(chunk, real=prediction_formats._rows):
        if len(list(path.parent.glob(".*.tmp"))) == 2:
            raise OSError(errno.ENOSPC, "full")
        return real(chunk)

    column(path, [1])
    monkeypatch.setattr(prediction_formats, "_rows", rows)
    with pytest.raises(DataError, match="No space left"):
        trainer().test(Steps(step), [[2]], predictions=path)
    assert read(path) == [{"a": 1}]
    assert list(path.parent.iterdir()) == [path]


def test_files_of_their_own_and_several_calls_in_a_step(path, monkeypatch):
    def step(task, batch, _):
        for value in batch:
            task.write_prediction("a", buffer.fill_(value))
        task.write_prediction("b", batch, filename=path.name)  # The same file, by another name.
        task.write_prediction_dict({"size": [len(batch)]}, filename="new/batches.pt")

    buffer = torch.zeros(1)
    monkeypatch.chdir(path.parent)
    trainer().test(Steps(step), [[1, 2], [3]], predictions=path)
    assert read(path) == [{"a": value, "b": value} for value in (1, 2, 3)]
    assert read(path.parent / "new/batches.pt") == [{"size": 2}, {"size": 1}]


def test_values_without_a_file_and_a_file_without_values_each_warn_once(path, caplog, monkeypatch):
    monkeypatch.chdir(path.parent)
    trainer().test(COLUMNS, [{"a": [1]}] * 3)
    assert not list(path.parent.iterdir())
    trainer().test(Regression(), loader(), predictions=path)
    assert read(path) == []
    first, second = caplog.messages
    assert "predictions=PATH" in first
    assert "no step called self.write_prediction" in second


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.csv", r"\.parquet, \.jsonl, \.pt"), ("folder.pt", "is a folder"), ("file/a.pt", "Can't write")],
)
def test_a_wrong_path_fails_before_any_step(name, message, tmp_path):
    (tmp_path / "folder.pt").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(DataError, match=message):
        trainer().test(Steps(lambda *_: 1 / 0), [0], predictions=tmp_path / name)


def test_a_shuffled_loader_is_refused_only_for_predictions(tmp_path):
    batches = BatchSampler(RandomSampler(dataset()), 5, False)
    for shuffled in (loader(shuffle=True), DataLoader(dataset(), batch_sampler=batches)):
        assert "test_loss" in trainer().test(Regression(), shuffled)
        with pytest.raises(ColonnadeError, match="shuffle=False"):
            trainer().test(Regression(), shuffled, predictions=tmp_path / "a.pt")


def test_a_fit_writes_its_last_validation_and_refuses_training_rows(path, caplog):
    class Writing(Regression):
        def validation_step(self, batch, batch_idx):
            self.write_prediction("epoch", [self.current_epoch], path)
            self.write_prediction("dropped", [0])

    trainer(max_epochs=3).fit(Writing(), loader(), loader(rows=10))
    assert (read(path), caplog.messages) == ([{"epoch": 2}] * 2, [])
    Writing.training_step = Writing.validation_step
    with pytest.raises(TrainingError, match="was called in training"):
        trainer(max_epochs=1).fit(Writing(), loader())


def test_predict_writes_what_its_step_returns(path):
    def predicted(step):
        assert trainer().predict(Steps(step), [torch.ones(1)] * 2, predictions=path) == []
        return read(path)

    assert predicted(lambda task, x, _: x) == [{"predictions": 1}] * 2
    assert predicted(lambda task, x, _: {"a": x, "b": -x}) == [{"a": 1, "b": -1}] * 2
    assert predicted(lambda task, x, _: task.write_prediction("own", x) or -x) == [{"own": 1}] * 2
    with pytest.raises(TrainingError, match="Return a dict of columns"):
        predicted(lambda task, x, _: (x, x))


PEAKS = """
import resource, sys, torch
from engine.tasks import Steps, trainer

for count in (100, 500):
    batches = (torch.rand(500, 100, dtype=torch.float64) for _ in range(count))
    trainer().predict(Steps(lambda task, batch, _: batch), batches, predictions=sys.argv[1])
    if sys.platform == "darwin":
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
    else:  # Linux's ru_maxrss starts at the parent's peak, which would hide any growth.
        print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 2**10)
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows(path):
    # JSON is slow to write, and far larger as Python's lists, so fewer rows show as much.
    code = PEAKS if path.suffix == ".parquet" else PEAKS.replace("(100, 500)", "(10, 100)")
    with python("-c", code, path, stdout=subprocess.PIPE) as child:
        few, many = map(float, child.stdout)
    path.unlink()
    assert many - few < (60 if path.suffix == ".parquet" else 20)  # The added rows hold 160 and 36 MB.
