"""Text that isn't UTF-8."""

import json

import pytest

from colonnade.errors import DataError
from colonnade.tables.open import open_source
from colonnade.tables.options import ReadOptions

WORDS = [
    ("cp932", "天気 曇り 晴れ 雨"),
    ("gbk", "城市 北京 上海 广州"),
    ("gbk", "sex 女 女 男"),
    ("big5", "城市 台北 高雄 臺中"),
    ("cp949", "도시 서울 부산 대구"),
    ("cp1250", "Město Plzeň Třebíč Děčín"),
    ("cp1250", "miasto Łódź Kraków Gdańsk"),
    ("cp1251", "Город Москва Омск Казань"),
    ("cp1251", "answer Ні Так Можливо"),
    ("cp1253", "Πόλη Αθήνα Πάτρα Βόλος"),
    ("cp1254", "Şehir İstanbul İzmir Eskişehir Çanakkale Diyarbakır"),
    ("cp1255", "עיר ירושלים חיפה אילת"),
    ("cp1256", "مدينة القاهرة دبي بيروت"),
    ("cp1257", "miestas Šiauliai Klaipėda Panevėžys"),
    ("cp1252", "city Tromsø Bodø Ålesund"),
    ("cp1252", "dose 5µg 10µg"),
    ("cp1252", "größe Zürich Genève Málaga"),
    *[("cp1252", f"name plain {word}") for word in ("España", "Muñoz", "naïve", "£100", "€5", "m³", "don’t")],
]


def column(path, **options):
    source = open_source(path, ReadOptions(**options))
    cells = [cell for chunk in source.chunks(source.names) for cell in chunk.column(1).to_pylist()]
    return [source.names[1], *cells]


@pytest.mark.parametrize(("encoding", "words"), WORDS)
@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl"])
def test_encodings_are_found(tmp_path, encoding, words, suffix):
    name, *labels = words.split()
    rows = [{"id": at, name: label} for at, label in enumerate(labels * 10)]
    text = {
        "csv": f"id,{name}\n" + "".join(f"{row['id']},{row[name]}\n" for row in rows),
        "json": json.dumps(rows, ensure_ascii=False),
        "jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
    }[suffix]
    path = tmp_path / f"t.{suffix}"
    path.write_bytes(text.encode(encoding))
    assert column(path) == [name, *labels * 10]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoding", "word"), [("latin-1", "Besançon"), ("cp1251", "Москва"), ("cp932", "東京都")]
)
def test_the_first_letter_beyond_ascii_may_come_late(tmp_path, encoding, word):
    path = tmp_path / "t.csv"
    path.write_bytes(("id,town\n" + "1,Oslo\n" * 200_000 + f"2,{word}\n").encode(encoding))
    assert column(path)[-1] == word


def test_the_flag_overrules_and_bytes_that_break_it_are_named(tmp_path):
    path = tmp_path / "t.csv"
    path.write_bytes("id,town\n1,Oslo\n2,Zürich\n".encode("cp850"))
    assert column(path, encoding="cp850")[-1] == "Zürich"
    with pytest.raises(DataError, match=r"line 3, isn't valid utf-8.*--encoding"):
        column(path, encoding="utf-8")


@pytest.mark.parametrize(("usual", "added"), [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_a_line_in_another_encoding_garbles_no_other(tmp_path, usual, added):
    path, prices = tmp_path / "t.csv", [f"£{row % 9}" for row in range(40)]
    path.write_bytes(
        "".join(f"1,{cell}\n" for cell in ["price", *prices]).encode(usual) + "2,Café\n".encode(added)
    )
    assert column(path, header=True)[1:] == [*prices, "Café"]
