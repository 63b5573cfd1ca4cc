from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import trained, untrained

from colonnade import ConfigError
from colonnade.features.token_codes import UNKNOWN
from colonnade.registry import lookup

ORDERED = ["parallel_cnn", "stacked_cnn", "rnn", "transformer"]
LAYERS = [{"filter_size": 2, "strides": 2}, {"dilation_rate": 2, "pool_size": 3, "pool_strides": 2}]
SETTINGS = [
    {"type": "embed", "num_fc_layers": 1, "norm": "batch"},
    {"type": "parallel_cnn"},
    {"type": "parallel_cnn", "conv_layers": LAYERS, "padding": "valid", "activation": "tanh"},
    {"type": "stacked_cnn", "conv_layers": LAYERS, "pool_function": "mean", "norm": "batch"},
    {"type": "stacked_cnn", "padding": "causal", "pool_size": 2, "pool_padding": "valid", "norm": "layer"},
    {"type": "rnn", "num_layers": 2},
    {"type": "rnn", "cell_type": "gru", "bidirectional": False},
    {"type": "rnn", "cell_type": "rnn"},
    {"type": "transformer", "hidden_size": 15},
]
LENGTHS = torch.tensor([0, 1, 2, 5, 8, 13])


def encoder_and_rows(options, floats):
    torch.manual_seed(0)
    feature = SimpleNamespace(family="audio") if floats else SimpleNamespace(family="sequence", size=9)
    encoder = lookup("encoder", options["type"], "sequence").build(options, feature=feature, input_size=3)
    mask = torch.arange(17) < LENGTHS[:, None]
    x = torch.randn(*mask.shape, 3) * mask[..., None] if floats else torch.randint(1, 9, mask.shape) * mask
    return encoder, x, mask


def row_of(output, row):
    return output[0][row][output[1][row]] if isinstance(output, tuple) else output[row]


@pytest.mark.parametrize("floats", [False, True])
@pytest.mark.parametrize("options", SETTINGS, ids=lambda each: "-".join(each) + "-" + each["type"])
def test_padding_changes_no_answer(options, floats):
    for reduction in ("sum", "mean", "max", "last", "attention", "none"):
        encoder, x, mask = encoder_and_rows(options | {"reduce_output": reduction}, floats)
        together = encoder.eval()(x, mask)
        for row, length in enumerate(LENGTHS.clamp(min=1)):
            alone = encoder(x[row : row + 1, :length], mask[row : row + 1, :length])
            torch.testing.assert_close(row_of(alone, 0), row_of(together, row), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("options", SETTINGS, ids=lambda each: "-".join(each) + "-" + each["type"])
def test_padding_changes_no_gradient(options):
    found = []
    for length in (13, 17):
        encoder, x, mask = encoder_and_rows(options, floats=False)
        encoder(x[:, :length], mask[:, :length]).sin().sum().backward()
        found.append([weight.grad for weight in encoder.parameters()])
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)


def test_the_last_step_of_both_directions_has_read_the_whole_row():
    encoder, x, mask = encoder_and_rows({"type": "rnn", "reduce_output": "last"}, floats=False)
    steps = encoder.embedding(x[3:4, :5])
    expected = encoder.forwards[0](steps)[0][0, -1], encoder.backwards[0](steps.flip(1))[0][0, -1]
    torch.testing.assert_close(encoder(x, mask)[3], torch.cat(expected))


def pairs(rows, seed):
    """Every row has one a and one b, side by side."""
    random, texts, labels = np.random.default_rng(seed), [], []
    for _ in range(rows):
        words, label = random.choice(list("cdefgh"), random.integers(3, 8)).tolist(), random.random() < 0.5
        words.insert(random.integers(len(words) + 1), "a b" if label else "b a")
        texts.append(" ".join(words))
        labels.append(label)
    return {"x": texts, "y": labels}


@pytest.mark.slow
@pytest.mark.parametrize("name", ORDERED)
def test_each_encoder_learns_an_order(name):
    inputs = {"x": {"type": "text", "encoder": {"type": name, "embedding_size": 16}}}
    model = trained(pairs(400, 0), inputs, {"y": "binary"}, combiner=None, epochs=7)
    assert model.evaluate(pairs(200, 1))["y"]["accuracy"] > 0.95
    assert model.config["combiner"]["num_members"] == 1


def test_the_unknown_token_learns_what_rare_tokens_mean():
    data = {"x": [f"rare{row}" if row % 2 else "common" for row in range(200)], "y": [False, True] * 100}
    model = trained(data, {"x": "sequence"}, {"y": "binary"}, epochs=5, batch_size=16)
    assert model.network.encoders.parts[0][0].embedding.weight[UNKNOWN].any()
    assert model.predict_one({"x": "new"})["y_probabilities_True"] > 0.8


def test_an_encoder_of_steps_refuses_ngrams():
    with pytest.raises(ConfigError, match="remove ngrams"):
        untrained({"x": {"type": "text", "encoder": "rnn", "preprocessing": {"ngrams": True}}})
