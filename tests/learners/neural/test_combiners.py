import numpy as np
import pytest
import torch
from helpers import column, customers, trained

from colonnade import ConfigError
from colonnade.learners.neural.combiners.tabnet import GhostNorm, entmax, sparsemax
from colonnade.learners.neural.combiners.transformers import InputTokens
from colonnade.registry import lookup
from colonnade.testing import check_component

SIZES = {"a": 3, "b": 1, "empty": 0, "c": 4, "d": 9}
CHURN = {"churn": "binary"}


def random(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def run(name, **options):
    """What the combiner gives in training, from the same seed, and how many weights it has."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        combiner = lookup("combiner", name).build(options, input_sizes=SIZES)
        output = combiner(random(12, sum(SIZES.values())))
        return torch.cat([output.flatten(), combiner.eval()(random(2, sum(SIZES.values()))).flatten()])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["transformer", "ft_transformer", "tabnet"])
def test_it_learns_with_its_defaults(name):
    model = trained(customers(500), outputs=CHURN, combiner=name, epochs=5)
    assert model.evaluate(customers(300, seed=1))["churn"]["roc_auc"] > 0.85


TRANSFORMER_OPTIONS = {
    "hidden_size": 30,
    "num_layers": 3,
    "num_heads": 2,
    "transformer_output_size": 5,
    "dropout": 0.5,
    "num_fc_layers": 2,
    "output_size": 7,
    "fc_layers": [{"output_size": 3}],
    "fc_activation": "tanh",
    "fc_dropout": 0.5,
    "norm": "batch",
    "weights_initializer": "orthogonal",
}
TABNET_OPTIONS = {
    "size": 3,
    "output_size": 5,
    "num_steps": 1,
    "num_total_blocks": 3,
    "num_shared_blocks": 0,
    "relaxation_factor": 1.0,
    "bn_epsilon": 0.5,
    "bn_momentum": 0.9,
    "bn_virtual_bs": 4,
    "entmax_mode": "entmax15",
    "entmax_alpha": 1.0,
    "dropout": 0.5,
}


@pytest.mark.parametrize(
    ("name", "base", "options"),
    [
        ("transformer", {"num_fc_layers": 1}, TRANSFORMER_OPTIONS | {"reduce_output": "max"}),
        (
            "ft_transformer",
            {"num_fc_layers": 1, "output_size": 32},
            TRANSFORMER_OPTIONS | {"fc_residual": True},
        ),
        ("tabnet", {"entmax_mode": "constant", "entmax_alpha": 1.8}, TABNET_OPTIONS),
    ],
)
def test_no_option_does_nothing(name, base, options):
    plain = run(name, **base)
    assert torch.equal(plain, run(name, **base))
    assert [
        key for key, value in options.items() if torch.equal(plain, run(name, **base | {key: value}))
    ] == []


def test_each_reduction_is_its_own():
    names = ["mean", "sum", "max", "last", "concat", "attention"]
    assert len({tuple(run("transformer", reduce_output=name).tolist()) for name in names}) == len(names)
    assert torch.equal(run("transformer", reduce_output="avg"), run("transformer"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("transformer", {"reduce_output": "attention", "dropout": 0.2, "num_fc_layers": 1, "norm": "batch"}),
        ("tabnet", {"bn_virtual_bs": 3, "entmax_mode": "adaptive", "dropout": 0.2}),
    ],
)
def test_other_options_pass_the_check(name, options):
    assert check_component(name, options, kind="combiner") is None


def test_each_token_reads_one_input_whole():
    tokens, owners = InputTokens(list(SIZES.values()), 6), np.repeat(list(SIZES), list(SIZES.values()))
    reads = torch.autograd.functional.jacobian(tokens, random(1, len(owners)))[0, :, :, 0].any(1).numpy()
    assert sorted(owners[own].tolist() for own in reads) == sorted(
        [name] * size for name, size in SIZES.items()
    )


def test_entmax_spans_softmax_to_sparsemax_with_true_gradients():
    scores = random(5, 7).double()
    assert (sparsemax(scores) == 0).any() and torch.allclose(sparsemax(scores).sum(1), scores.new_ones(5))
    assert torch.allclose(sparsemax(torch.tensor([1.0, 0.5, -1.0])), torch.tensor([0.75, 0.25, 0.0]))
    assert torch.allclose(entmax(scores, 2.0), sparsemax(scores))
    assert torch.allclose(entmax(scores, 1.01), scores.softmax(1), atol=0.02)
    alpha = torch.tensor(1.4, dtype=torch.float64)
    assert torch.autograd.gradcheck(entmax, (scores.requires_grad_(), alpha.requires_grad_()), fast_mode=True)


def test_ghost_norm_trains_on_pieces_and_on_one_row():
    norm, x = GhostNorm(3, rows=4, epsilon=1e-5, momentum=0.1), random(8, 3)
    assert torch.allclose(norm(x).view(2, 4, 3).mean(1), torch.zeros(2, 3), atol=1e-6)
    assert all(norm(x[:rows]).isfinite().all() for rows in (1, 5))


def test_the_sparsity_loss_makes_tabnet_choose_fewer_inputs():
    def entropy(sparsity):
        combiner = {"type": "tabnet", "sparsity": sparsity}
        model = trained(customers(300), outputs=CHURN, combiner=combiner, epochs=4)
        return model.statistics["training"]["combined"]["added_loss"][-1] / sparsity

    assert entropy(10.0) < 0.8 * entropy(1e-9)


def test_more_shared_blocks_than_blocks_are_refused():
    with pytest.raises(ConfigError, match=r"combiner\.num_shared_blocks"):
        run("tabnet", num_shared_blocks=3, num_total_blocks=2)


@pytest.mark.parametrize("name", ["ft_transformer", "tabnet"])
def test_one_input_mixed_precision_and_a_last_batch_of_one_row(name):
    data, settings = customers(33), {"batch_size": 32, "use_mixed_precision": True}
    model = trained(data, {"age": "number"}, CHURN, name, run={"validation_set": data}, **settings)
    assert np.isfinite(column(model.predict(data), "churn_probability")).all()
