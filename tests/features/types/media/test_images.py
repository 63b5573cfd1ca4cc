import io
import struct
import zlib

import numpy as np
import pytest
from features.types.media.samples import encoded, stripes
from helpers import assert_same, column, trained
from PIL import Image

import colonnade
from colonnade.errors import ConfigError, DataError
from colonnade.tables.parse import pictures
from colonnade.tables.parse.pictures import ORIENTATION, PictureShape, as_png, picture_of, shape_of

OUTPUTS = {"way": "category"}
GRID = np.kron(
    np.array([[[250, 0, 0], [0, 250, 0], [0, 0, 250]], [[0] * 3, [120] * 3, [250] * 3]]), np.ones((16, 16, 1))
)
GRID = GRID.astype(np.uint8)
GREY = GRID[..., 1]


def pixels(file, frame=None):
    with picture_of(io.BytesIO(file)) as picture:
        shape = shape_of(picture)
        return (frame or PictureShape(*shape)).pixels(picture).transpose(1, 2, 0).astype(int)


def fitted(grids, encoder=None, **preprocessing):
    image = {"type": "image", "preprocessing": preprocessing, "encoder": encoder or {"out_channels": 2}}
    table = {"image": grids * 2, "way": ["a"] * len(grids) + ["b"] * len(grids)}
    return trained(table, {"image": image}, OUTPUTS, epochs=1)


@pytest.mark.parametrize(
    ("mode", "format"),
    [("RGB", name) for name in ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM")]
    + [("P", "PNG"), ("RGBA", "PNG"), ("CMYK", "JPEG"), ("CMYK", "TIFF")],
)
def test_colour_modes_and_formats_give_the_same_colours(mode, format):
    picture = Image.fromarray(GRID)
    picture = picture.quantize() if mode == "P" else picture.convert(mode)
    assert np.abs(pixels(encoded(picture, format)) - GRID)[8::16, 8::16].max() <= 4


def test_deep_and_shallow_grey_is_scaled_and_not_clipped():
    for grid, format in ((GREY.astype(np.uint16) * 257, "PNG"), (GREY.astype(np.float32) / 255, "TIFF")):
        assert np.array_equal(pixels(encoded(grid, format)), GREY[..., None])
    assert np.array_equal(pixels(encoded(GREY > 200)), 255 * (GREY > 200)[..., None])


def test_what_is_transparent_is_white():
    hidden = np.dstack([GRID, np.where(GREY == 120, 0, 255).astype(np.uint8)])
    assert np.array_equal(pixels(encoded(hidden)), np.where(GREY[..., None] == 120, 255, GRID))
    assert np.array_equal(pixels(encoded(GREY, transparency=120))[..., 0], np.where(GREY == 120, 255, GREY))


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone_once(format, orientation, turns):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    file = encoded(np.rot90(GRID, turns), format, exif=exif)
    for each in (file, as_png(Image.open(io.BytesIO(file)))):
        assert np.abs(pixels(each) - GRID)[8::16, 8::16].max() <= 4


def test_crop_or_pad_keeps_the_centre_at_its_scale():
    found = pixels(encoded(GRID), PictureShape(3, 40, 16, scales=False))
    assert np.array_equal(found[4:36], GRID[:, 16:32]) and not found[:4].any()


@pytest.mark.parametrize(
    ("shapes", "keys", "expected"),
    [
        ([(8, 9), (10, 12), (300, 300)], {}, (1, 10, 12)),
        ([(8, 9), (10, 12, 3), (11, 13)], {}, (3, 10, 12)),
        ([(100, 200, 3)], {}, (3, 32, 64)),
        ([(1, 500)], {}, (1, 1, 64)),
        ([(100, 200, 3)], {"height": 10, "num_channels": 1}, (1, 10, 20)),
        ([(10, 20)], {"height": 7, "width": 5, "num_channels": 3}, (3, 7, 5)),
    ],
)
def test_the_shape_follows_the_keys_and_else_the_training_rows(shapes, keys, expected):
    model = fitted([np.zeros(shape, np.uint8) for shape in shapes], **keys)
    assert list(model.fitted.layout.forms.values()) == [("uint8", expected)]


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    small = encoded(GREY)
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    huge = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    with pytest.raises(
        DataError, match=r"column 'image', row 2: .* more pixels than the limit of 150,000,000"
    ):
        fitted([small, huge])


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_pillow_does_not_warn_of_a_size_within_the_limit(kind, monkeypatch):
    Image.new("L", (12, 12), 7).save(file := io.BytesIO(), kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pictures.picture_of(file) as picture:
        assert pictures.PictureShape(1, 1, 1).pixels(picture).item() == 7


def test_conv_layers_are_built_as_written():
    layers = [
        {"out_channels": 3, "stride": 2, "pool_kernel_size": None},
        {"kernel_size": [1, 3], "norm": None},
    ]
    encoder = {"conv_layers": layers, "out_channels": 5, "pool_function": "average", "pool_kernel_size": 4}
    first, second = fitted([GRID], encoder).network.encoders.parts[0][0].convolutions
    assert [type(part).__name__ for part in first] == ["Conv2d", "BatchNorm", "ReLU"]
    assert [type(part).__name__ for part in second] == ["Conv2d", "ReLU", "AvgPool2d"]
    assert (first[0].stride, second[0].weight.shape, second[2].kernel_size) == ((2, 2), (5, 3, 1, 3), 4)
    with pytest.raises(ConfigError, match="Layer 2 of the encoder of 'image' doesn't fit"):
        fitted([GRID], {"num_conv_layers": 3, "pool_kernel_size": 8})


@pytest.mark.slow
def test_a_rule_in_the_pixels_is_learned_and_saved(tmp_path):
    (grids, ways), (unseen, truth) = stripes(80), stripes(40, seed=1)
    image = {"type": "image", "encoder": {"out_channels": 8}}
    model = trained({"image": grids, "way": ways}, {"image": image}, OUTPUTS, epochs=8, batch_size=16)
    predicted = model.predict({"image": unseen})
    assert (column(predicted, "way_predictions") == truth).mean() >= 0.95
    model.save(tmp_path / "model")
    assert_same(predicted, colonnade.Model.load(tmp_path / "model").predict({"image": unseen}, batch_size=1))


@pytest.mark.slow
def test_digits_as_png_files_reach_97_percent(tmp_path):
    from sklearn.datasets import load_digits

    digits, lines = load_digits(), []
    for at in np.random.default_rng(1).permutation(len(digits.target)):
        (tmp_path / f"{at}.png").write_bytes(encoded((digits.images[at] * 255 / 16).round().astype(np.uint8)))
        lines.append(f"{at}.png,{digits.target[at]}\n")
    for name, part in (("train.csv", lines[:900]), ("test.csv", lines[900:])):
        (tmp_path / name).write_text("image,digit\n" + "".join(part))
    config = {
        "input_features": [{"name": "image", "type": "image"}],
        "output_features": [{"name": "digit", "type": "category"}],
    }
    model = colonnade.Model(config, device="cpu", threads=1, progress=False)
    model.train(tmp_path / "train.csv")
    assert model.evaluate(tmp_path / "test.csv")["digit"]["accuracy"] >= 0.97
