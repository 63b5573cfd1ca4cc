import numpy as np
import pytest
from features.types.media.samples import recorded, tones, wave
from helpers import assert_same, column, config, trained

import colonnade
from colonnade.config.load import resolve
from colonnade.errors import ConfigError, DataError
from colonnade.features.synthesize import synthesize
from colonnade.tables import limits
from colonnade.tables.parse.sounds import resampled
from colonnade.tables.write import open_sink

OUTPUTS = {"note": "category"}


def audio(**preprocessing):
    return {"sound": {"type": "audio", "preprocessing": preprocessing}}


@pytest.fixture(scope="module")
def model():
    files, names = tones(12)
    return trained({"sound": files, "note": names}, audio(audio_file_length_limit_in_s=0.5), OUTPUTS)


@pytest.mark.parametrize("rate", [8000, 11_025, 22_050, 44_100, 44_101, 96_000])
def test_resampling_keeps_a_tone(rate):
    found = resampled(wave(1000, rate, 0.4).astype(np.float32), rate, 16_000)
    np.testing.assert_allclose(found[400:6000], wave(1000, 16_000, 0.4)[400:6000], atol=1e-4)
    assert abs(len(found) - 6400) <= 1


def test_resampling_removes_what_the_new_rate_cannot_hold():
    assert np.abs(resampled(wave(9000, 48_000).astype(np.float32), 48_000, 16_000)[400:-400]).max() < 1e-4


def test_paths_bytes_lossless_formats_and_channels_give_one_answer(model, tmp_path):
    samples = (wave(440, 22_050) * 2**15).astype(np.int16)
    (tmp_path / "named.raw").write_bytes(recorded(samples, 22_050))
    cells = [
        str(tmp_path / "named.raw"),
        recorded(samples, 22_050, "FLAC"),
        recorded(np.stack([samples] * 4, 1), 22_050),
        {"bytes": recorded(samples, 22_050), "path": None},
    ]
    assert_same(model.predict({"sound": [recorded(samples, 22_050)] * 4}), model.predict({"sound": cells}))


def test_a_long_recording_is_cut_and_counted(model, caplog):
    samples = wave(440, 16_000, 2)
    found = model.predict({"sound": [recorded(samples[:8000], 16_000), recorded(samples, 16_000)]})
    assert_same(found[:1], found[1:])
    assert "1 cut to audio_file_length_limit_in_s, 0.5 s (first in row 2" in caplog.text


def test_odd_recordings_give_finite_answers_alone_or_together(model, caplog):
    broken = [b"RIFF and no more", recorded(np.zeros(0), 8000), recorded([np.nan], 8000, subtype="FLOAT")]
    cells = [None, *broken, recorded(np.zeros(900), 8000), recorded([0.5], 48_000), *tones(3)[0]]
    whole = model.predict({"sound": cells})
    assert np.isfinite(column(whole, "note_probabilities")).all()
    assert "1 missing, 3 unreadable (first in row 2: 16 bytes, not audio" in caplog.text
    assert_same(whole, model.predict({"sound": cells}, batch_size=1))


def test_limits_and_settings_that_cannot_work_are_refused(model, monkeypatch):
    with pytest.raises(ConfigError, match="preprocessing: window_length_in_s"):
        colonnade.Model(config(audio(window_shift_in_s=1e-6), OUTPUTS))
    with pytest.raises(DataError, match="None of the 2 audio"):
        trained({"sound": [b"one", b"two"], "note": ["a", "c"]}, audio(), OUTPUTS)
    monkeypatch.setattr(limits, "MAX_SAMPLES", 100)
    with pytest.raises(DataError, match=r"row 1: .* more samples than the limit of 100"):
        model.predict({"sound": tones(1)[0]})


def test_synthesized_media_train_from_a_csv_file(tmp_path):
    inputs = {"sound": "audio", "image": "image"}
    [batch] = synthesize(resolve(config(inputs, OUTPUTS)), 20)
    with open_sink(tmp_path / "rows.csv", batch.schema) as sink:
        sink.write(batch)
    assert trained(tmp_path / "rows.csv", inputs, OUTPUTS, epochs=1).statistics["notices"] == []


@pytest.mark.slow
def test_a_tone_is_named_in_formats_and_rates_that_training_never_saw():
    files, names = tones(120, formats=("WAV", "OGG"), rates=(8000, 16_000, 48_000))
    model = trained({"sound": files, "note": names}, {"sound": "audio"}, OUTPUTS, None, epochs="auto")
    files, names = tones(60, 1, ("WAV", "FLAC", "MP3", "OGG"), (11_025, 22_050, 32_000, 44_100))
    assert model.evaluate({"sound": files, "note": names})["note"]["accuracy"] >= 0.95
