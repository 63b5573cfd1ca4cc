import json

import pytest
from config.samples import small

from colonnade.config.files import MAX_BYTES, read_config, to_yaml
from colonnade.config.load import resolve
from colonnade.errors import ConfigError

FEATURES = "input_features: [{name: a, type: number}]\noutput_features: [{name: b, type: binary}]\n"


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("dump", [to_yaml, lambda value: json.dumps(value, indent="\t", ensure_ascii=False)])
def test_encodings_line_ends_and_json(file, encoding, newline, dump):
    config = small({"name": "größe €"})
    assert read_config(file(dump(config).replace("\n", newline).encode(encoding))) == config


def test_numbers_are_read_as_people_write_them(file):
    path = file(FEATURES + "trainer: {optimizer: {lr: 1e-3}, early_stop: -1, train_steps: 10_000}")
    trainer = resolve(path).trainer
    assert (trainer.learning_rate, trainer.early_stop, trainer.train_steps) == (0.001, -1, 10_000)


@pytest.mark.parametrize("name", ["no", "null", "true", "007", "1.50", "1e3", "2024-01-31", "12:30", "训练"])
def test_a_name_stays_as_written(file, name):
    path = file(
        f"input_features:\n- name: x\n  type: number\noutput_features:\n- name: {name}\n  type: binary\n"
        f"- name: y\n  type: binary\n  dependencies:\n  - {name}\n"
    )
    config = resolve(path)
    assert config.output_features[0].name == config.output_features[1].dependencies[0] == name
    assert resolve(file(to_yaml(config.to_dict()))) == config


def test_labels_stay_as_written(file):
    read = read_config(file("fallback_true_label: yes\nclass_weights: {007: 3, NO: 4}"))
    assert read == {"fallback_true_label": "yes", "class_weights": {"007": 3, "NO": 4}}


def test_anchors_and_merges(file):
    path = file(
        "input_features: [&first {name: a, type: number, encoder: dense}, {<<: *first, name: c}]\n"
        "output_features: [{name: b, type: binary}]"
    )
    assert [(each.name, each.encoder["type"]) for each in resolve(path).input_features] == [
        ("a", "dense"),
        ("c", "dense"),
    ]


def chain(length, link):
    return "k0: &k0 [1]\n" + "".join(f"k{n + 1}: &k{n + 1} {link(f'*k{n}')}\n" for n in range(length))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (chain(30, lambda alias: f"[{', '.join([alias] * 9)}]"), "aliases expand to more than the limit"),
        (chain(60, lambda alias: f"[{alias}]"), "nested more than 50 deep"),
        ("a: &a [*a]", "alias contains itself"),
        ("[" * 5000, "nested more than 50 deep"),
        ("a: " + "[" * 60 + "]" * 60, "nested more than 50 deep"),
        ('{"a": ' + "[" * 600 + "]" * 600 + "}", "nested more than 50 deep"),
        ("a: 1\nb: 2\na: 3", "line 3 repeats the key 'a'"),
        ('{"a": 1, "a": 2}', "repeats the key 'a'"),
        ("a:\n\tb: 1", "line 2 is not valid YAML.*not tabs"),
        ("a:\n- name:\xa0x\n  type: y", "no-break spaces"),
        ("```yaml\na: 1\n```", "Remove the ``` lines"),
        ('{\n// note\n"a": 1,\n"b" 2: {\n}', "line 2 is not valid JSON"),
        ("a: !!python/name:os.getcwd", "not valid YAML"),
        ("a: !!bool perhaps", "can't be read as a config"),
        ("a: 1\n---\nb: 2", "holds several YAML documents"),
        ("", "is not a config"),
        ("a,b\n1,2\n", "is not a config"),
        (b"PAR1\x00\x81\x8d", "is not a text file"),
        (b"#" * (MAX_BYTES + 1), "larger than the limit"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_files_that_are_refused(file, content, words):
    path = file(content)
    with pytest.raises(ConfigError, match=words) as raised:
        read_config(path)
    assert str(path) in str(raised.value) and "\n" not in str(raised.value)


def test_a_missing_file_and_a_folder(tmp_path):
    for path in (tmp_path / "absent.yaml", tmp_path):
        with pytest.raises(ConfigError, match="can't be opened"):
            resolve(path)


def test_each_problem_names_the_file(file):
    path = file(FEATURES + "trainer: {epocs: 1, batchsize: 2}")
    with pytest.raises(ConfigError) as raised:
        resolve(path)
    assert [line.split(": ")[:2] for line in str(raised.value).splitlines()] == [
        [str(path), "trainer.epocs"],
        [str(path), "trainer.batchsize"],
    ]


@pytest.mark.parametrize(
    "key", ["source", "series_column", "bucketing_field", "main_sequence_feature", "output_feature"]
)
def test_a_name_stays_as_written_wherever_it_is_referred_to(file, key):
    assert read_config(file(f"a: {{{key}: 1.50}}\nb: {{{key}: null}}")) == {
        "a": {key: "1.50"},
        "b": {key: None},
    }
