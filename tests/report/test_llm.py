"""An LLM's report and explanations. Its columns are mixed as text, before they become a prompt."""

import numpy as np
import pytest
from helpers import column
from learners.llm.small import LABEL, rows, trained
from report.samples import Page

pytestmark = pytest.mark.slow


def test_the_report_has_the_text_metrics_and_no_row(tmp_path):
    given = {"validation_set": rows(3, 1), "test_set": rows(4, 2), "output_directory": tmp_path}
    example = {"question": "Ada Quill sings", "answer": "yes"}
    statistics = trained(train=given | {"explain": True}, prompt={"examples": [example]}).statistics
    page = Page(tmp_path / "report.html")
    scores = statistics["test"]["answer"]
    for metric in ("exact_match", "rougeL_fmeasure", "bleu"):
        ends = scores["overall_stats"]["confidence_intervals"].get(metric, ())
        assert page.row(metric) == [f"{scores[metric]:.4f}", " to ".join(f"{end:.4f}" for end in ends)]
    assert page.plots == ["importance"]
    written = page.text + (tmp_path / "training_statistics.json").read_text()
    questions = [*rows(3, 1)["question"], *rows(4, 2)["question"], example["question"]]
    assert not [text for text in questions if " " in text and text in written]


def test_a_labels_probability_is_attributed_to_the_prompts_words_and_columns():
    inputs = [{"name": "question", "type": "text"}, {"name": "size", "type": "number"}]
    data = rows(6) | {"size": [1, 2, 3, 4, 5, 6]}
    model = trained(data, LABEL, input_features=inputs, prompt={"template": "{size}: {question}"})
    table = model.explain(data, per_row=True, orders=2)
    assert table["question_tokens"].to_pylist() == [text.split() for text in data["question"]]
    words = np.array([sum(own) for own in table["label_token_attributions_question"].to_pylist()])
    total = column(table, "label_baseline") + words + column(table, "label_attribution_size")
    assert total == pytest.approx(column(model.predict(data), "label_probability"), abs=1e-5)
    assert words.any() and column(table, "label_attribution_size").any()
    found = model.explain(data, metric="loss")["label"]
    assert found["value"] == pytest.approx(model.evaluate(data)["label"]["loss"], rel=1e-4)
    assert all(own["std"] > 0 for own in found["columns"].values())
