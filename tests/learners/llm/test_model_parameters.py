import math

import pytest
import torch
import transformers
from learners.llm.small import ALL_TRAIN, SGD, base, chat_ids, plain, rows, trained

import colonnade
from colonnade.errors import ConfigError

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["linear", "dynamic"])
def test_rope_scaling_reads_a_longer_row_as_transformers_does(kind, tmp_path):
    scaling, data = (
        {"rope_type": kind, "factor": 2.0},
        {"question": ["red cat " * 150] * 2, "answer": ["dog"] * 2},
    )
    settings = transformers.AutoConfig.from_pretrained(base())
    settings.rope_parameters |= scaling
    theirs = transformers.AutoModelForCausalLM.from_pretrained(base(), config=settings)
    tokenizer = plain(base())[1]
    prompt, answer = chat_ids(tokenizer, data["question"][0]), [*tokenizer("dog").input_ids, 0]
    logits = theirs(torch.tensor([prompt + answer[:-1]])).logits[0, -len(answer) :]
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(answer)).item()
    assert len(prompt) > 256
    idle = SGD | {
        "learning_rate": 1e-12
    }  # So that the saved model holds the base's config, with the scaling.
    trained(model_parameters={"rope_scaling": scaling}, trainer=idle).save(tmp_path / "model")
    found = colonnade.Model.load(tmp_path / "model", progress=False).evaluate(data)["answer"]["loss"]
    assert found == pytest.approx(expected, rel=1e-4)
    model = trained(model_parameters={"rope_scaling": scaling})
    assert model.evaluate(data)["answer"]["loss"] == pytest.approx(expected, rel=1e-4)


def test_rope_scaling_needs_rotary_positions():
    with pytest.raises(ConfigError, match="has no rotary positions"):
        trained(base_model=base("gpt2"), model_parameters={"rope_scaling": {"type": "linear", "factor": 2}})


def test_neftune_adds_its_noise_only_in_training():
    data, trainer = rows(12), SGD | {"learning_rate": 1e-12}
    model = trained(
        data, model_parameters={"neftune_noise_alpha": 5}, trainer=trainer, preprocessing=ALL_TRAIN
    )
    quiet = trained().evaluate(data)["answer"]["loss"]
    assert model.evaluate(data)["answer"]["loss"] == pytest.approx(quiet, rel=1e-5)
    assert model.statistics["training"]["answer"]["loss"][0] != pytest.approx(quiet, rel=1e-3)
    embeddings, ids = model.network.model.get_input_embeddings().train(), torch.arange(200).view(4, 50)
    noise = embeddings(ids) - embeddings.weight[ids]
    assert noise.abs().max().item() == pytest.approx(5 / math.sqrt(50 * 32), rel=0.01)
