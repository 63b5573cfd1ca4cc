import numpy as np
import pytest

from colonnade.registry import lookup

TRUE = [
    "the cat sat on the mat today",
    "a dog ran in the park",
    "Birds sing, at dawn!",
    "one",
    "it rains a lot here",
]
MINE = ["the cat sat on a mat today", "a dog ran in the park ", "birds sing", "", "here it rains a lot"]


def merged(name, mine=MINE, true=TRUE):
    """From two parts, one of which travels as its state."""
    first, second, sent = (lookup("metric", name, "text").build(feature=None) for _ in range(3))
    first.update(np.array(mine[:1], object), np.array(true[:1], object))
    second.update(np.array(mine[1:], object), np.array(true[1:], object))
    sent.load_state(second.state())
    first.merge(sent)
    return first.result()


def test_exact_match_and_bleu():
    import sacrebleu

    assert merged("exact_match") == 0.2
    assert merged("bleu") == pytest.approx(sacrebleu.corpus_bleu(MINE, [TRUE]).score / 100)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rouge1", "rouge2", "rougeL"])
def test_rouge_is_the_librarys_and_reads_any_script(kind):
    from rouge_score.rouge_scorer import RougeScorer

    scores = [RougeScorer([kind]).score(*pair)[kind].fmeasure for pair in zip(TRUE, MINE, strict=True)]
    assert merged(f"{kind}_fmeasure") == pytest.approx(np.mean(scores))
    assert merged(f"{kind}_fmeasure", ["добрый день", "да нет"], ["Добрый день!", "ну как"]) == 0.5
