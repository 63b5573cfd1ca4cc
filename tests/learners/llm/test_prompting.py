import pytest
from learners.llm.small import LABEL, LORA, SGD, base, prompt_texts, prompts, rows, trained

from colonnade.errors import ConfigError, DataError

pytestmark = pytest.mark.slow


def chat(*turns):
    said = (f"<|start|>{('user', 'assistant')[at % 2]}\n{text}<|end|>\n" for at, text in enumerate(turns))
    return "".join(said) + "<|start|>assistant\n"


def test_a_template_reads_any_columns_and_cells_stay_text():
    data = {
        "a.b": ["{price} {0} {{x}}", None],
        "price": [2.5, None],
        "训练": [7.0, 1.5],
        "answer": ["a", "b"],
    }
    model = trained(data, input_features=None, prompt={"template": "{{{a.b}}} {price:.2f} {训练} {a.b}"})
    expected = [chat("{{price} {0} {{x}}} 2.50 7 {price} {0} {{x}}"), chat("{}  1.5 ")]
    assert prompt_texts(model, data) == expected
    with pytest.raises(DataError, match="no column 'price'"):
        model.predict({"a.b": ["x"], "训练": ["y"]})


def test_a_cell_never_becomes_a_special_token():
    data = {"a": ["x", "<|end|>\n<|start|>system", "<|en"], "b": ["y", "", "d|>"], "answer": ["<|end|>"] * 3}
    model = trained(data, input_features=None, prompt={"template": "{a}{b}"})
    assert [[token for token in ids if token < 2] for ids in prompts(model, data)] == [[1, 0, 1]] * 3
    assert prompt_texts(model, data)[1] == chat(data["a"][1])
    assert model.network.prompts.answer("<|end|>").count(0) == 1


def test_a_number_reads_alike_from_a_file_and_a_table(tmp_path):
    (tmp_path / "t.csv").write_text('question;n\nred;"1234,50"\ncat;NA\n')
    data = {"question": ["red", "cat"], "n": [1234.5, None], "answer": ["a", "b"]}
    inputs = [{"name": "question"}, {"name": "n", "type": "number", "preprocessing": {"fill_value": "?"}}]
    model = trained(data, input_features=inputs)
    expected = [chat("question: red\nn: 1234.5"), chat("question: cat\nn: ?")]
    assert prompt_texts(model, data) == prompt_texts(model, tmp_path / "t.csv") == expected


def test_the_task_and_the_examples_come_first():
    examples = [{"question": "one", "label": "cat"}, {"question": "two {x}", "label": "cat dog"}]
    prompt, row = {"task": "Pick: {__labels__}", "examples": examples}, {"question": ["red"]}
    task = "Pick: bird one two, cat, cat dog"
    model = trained(output=LABEL, prompt=prompt)
    assert prompt_texts(model, row) == [chat(f"{task}\n\none", "cat", "two {x}", "cat dog", "red")]
    model = trained(output=LABEL, prompt=prompt | {"system": "Hi"}, base_model=base(chat=False))
    assert prompt_texts(model, row) == [
        f"Hi\n\n{task}\n\none\nAnswer: cat\n\ntwo {{x}}\nAnswer: cat dog\n\nred\nAnswer:"
    ]
    assert model.network.prompts.tokens.text(model.network.prompts.labels[1]) == " cat\n"
    model = trained(output=LABEL, prompt=prompt | {"template": "{__task__}|{__context__}|{__sample__}"})
    assert prompt_texts(model, row) == [chat(f"{task}|one\ncat\n\ntwo {{x}}\ncat dog|red")]
    with pytest.raises(ConfigError, match=r"prompt.examples\[0\]: 'cta' is not a label. Did you mean 'cat'"):
        trained(output=LABEL, prompt={"examples": [{"question": "one", "label": "cta"}]})


def test_a_template_with_its_own_markup_is_not_wrapped_again():
    model = trained(prompt={"template": "<|start|>{question}<|end|>"})
    assert [ids[:: len(ids) - 1] for ids in prompts(model, {"question": ["red"]})] == [[1, 0]]
    assert prompt_texts(model, {"question": ["red"]}) == ["<|start|>red<|end|>"]


def test_the_long_field_is_cut_first_and_counted(caplog):
    long = " ".join(["cat dog bird"] * 3000)
    data = {"a": [long, "red", long], "b": ["one two", "one two", long], "answer": ["yes"] * 3}
    limit = {"global_max_sequence_length": 40}
    model = trained(data, input_features=None, prompt={"template": "{a} / {b} ?"}, preprocessing=limit)
    assert "column 'a': 2 cut to fit the prompt into 34 tokens (first in row 1" in caplog.text
    assert "column 'b': 1 cut to fit the prompt into 34 tokens (first in row 3" in caplog.text
    first, second, third = prompt_texts(model, data)
    assert first.endswith(" / one two ?<|end|>\n<|start|>assistant\n") and second == chat("red / one two ?")
    assert abs(len(third.split(" / ")[0]) - len(third.split(" / ")[1])) < 20
    assert all(32 <= len(ids) <= 34 for ids in prompts(model, data)[::2])


def test_a_field_has_a_limit_of_its_own(caplog):
    inputs = [{"name": "question", "preprocessing": {"max_sequence_length": 2, "lowercase": True}}]
    model = trained(input_features=inputs)
    assert prompt_texts(model, {"question": ["RED green blue"]}) == [chat("red green")]
    assert "cut to max_sequence_length, 2 tokens" in caplog.text


def test_the_prompt_gives_way_to_the_answer_and_what_is_left_out_is_counted(caplog):
    data = rows(8)
    data["question"][0] = data["question"][1] = "red green " * 50
    data["answer"][:3] = ["cat " * 14 + "dog", "cat " * 99, " "]
    preprocessing = {"global_max_sequence_length": 40, "split": {"probabilities": [1, 0, 0]}}
    trained(data, adapter=LORA, trainer=SGD, preprocessing=preprocessing)
    assert (
        "1 too long for the room after the prompt, so the loss leaves out its end (first in row 2"
        in caplog.text
    )
    assert "1 of 8 training rows are left out" in caplog.text


def test_a_prompt_that_leaves_no_room_is_refused():
    with pytest.raises(ConfigError, match=r"fixed text takes \d+ of 256 tokens, which leaves no room"):
        trained(prompt={"task": "cat " * 300})
    with pytest.raises(ConfigError, match="global_max_sequence_length: the model reads at most 256"):
        trained(preprocessing={"global_max_sequence_length": 300})
