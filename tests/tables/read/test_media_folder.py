"""A folder of images or recordings is a table."""

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import colonnade
from colonnade.tables.open import open_source


def folder_of(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def cells(location):
    return next(iter(open_source(location).batches())).data.to_pydict()


def test_subfolders_are_the_labels(tmp_path):
    names = ["cat/2.png", "cat/10.JPG", "dog/old/1.png"]
    folder_of(tmp_path, *names, "cat/._2.png", "dog/Thumbs.db", "README.txt", "LICENSE")
    assert cells(tmp_path) == {
        "image": [str(tmp_path / each) for each in names],
        "label": ["cat", "cat", "dog"],
    }


def test_files_with_no_subfolder_have_no_label(tmp_path):
    assert cells(folder_of(tmp_path, "a.wav")) == {"audio": [str(tmp_path / "a.wav")]}


def test_files_that_are_passed_over_are_counted(tmp_path):
    source = open_source(folder_of(tmp_path, "1.png", "2.jfif", "3.heic", "4", "Thumbs.db"))
    [notice] = source.all_notices()
    assert source.estimated_rows == 2 and "passed over (2)" in notice and "3.heic" in notice


@pytest.mark.parametrize("name", ["rows.csv", "part-00000"])
def test_a_table_beside_the_media_is_the_dataset(tmp_path, name):
    (folder_of(tmp_path, "cat/1.png") / name).write_text("a,b\n1,2\n")
    assert list(cells(tmp_path)) == ["a", "b"]


def test_a_table_hides_no_images_unless_it_lists_them(tmp_path):
    table = folder_of(tmp_path, "cat/1.png", "dog/2.png") / "rows.csv"
    table.write_text("id,label\n1,cat\n2,dog\n")
    with pytest.raises(colonnade.DataError, match=r"holds 2 images.*\*.+\*\.png"):
        open_source(tmp_path)
    assert list(cells(table)) == ["id", "label"] and list(cells(tmp_path / "*/*.png")) == ["image", "label"]
    table.write_text("photo,label\ncat/1.png,cat\ndog/2.png,dog\n")
    assert list(cells(tmp_path)) == ["photo", "label"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/cat/1.png", "test/cat/1.png"], "would be read as labels"),
        (["seg_train/cat/1.png", "seg_test/cat/1.png"], "would be read as labels"),
        (["pets/cat/1.png", "pets/dog/1.png"], "would be read as labels"),
        (["a/1.png", "a/1.wav"], "both images"),
    ],
)
def test_an_ambiguous_folder_is_refused(tmp_path, names, message):
    with pytest.raises(colonnade.DataError, match=message):
        open_source(folder_of(tmp_path, *names))


@pytest.mark.slow
def test_a_folder_of_digits_is_learned_with_no_config(tmp_path, monkeypatch):
    digits = load_digits()
    for at, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder := tmp_path / ("seen" if at < 700 else "rest") / str(label)).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray((pixels * 15).astype(np.uint8)).save(folder / f"{at}.png")
    monkeypatch.chdir(tmp_path)
    model = colonnade.Model(target="label", threads=1, progress=False)
    model.train("seen")
    accuracy = model.evaluate("rest")["label"]["accuracy"]
    assert accuracy > 0.9
    assert model.predict("seen/0").column_names[:2] == ["image", "label_predictions"]
