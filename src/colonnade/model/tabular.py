"""How a built-in network over numbers, labels and dates is best run."""

from torch import Tensor

from colonnade.engine.runtime import Runtime
from colonnade.engine.weights import dense_parameters
from colonnade.model.model_type import ModelType

MAX_LANES = 4  # More would wait for the one thread that reads.
LIGHT_WEIGHTS, LIGHT_FACTOR = 20_000, 4


def is_tabular(network: ModelType) -> bool:
    """Whether it is made of built-in parts alone, which keep no state, over cells of a fixed size."""
    config, layout = network.config, network.layout
    return (
        config.combiner is not None
        and all(each.stacked for each in layout.features)
        and all(each.built_in for each in config.components())
    )


def lanes_for(runtime: Runtime) -> int:
    """How many batches run at once. One batch's operations are too small to share among threads."""
    return min(runtime.cores, MAX_LANES) if runtime.threads is None and runtime.device.type == "cpu" else 1


def table_batch_size(network: ModelType, usual: int, runtime: Runtime) -> int:
    """A very small network spends its time on calls, so it takes more rows in each."""
    if runtime.device.type != "cpu" or isinstance(network.config.trainer.eval_batch_size, int):
        return usual
    return usual * (LIGHT_FACTOR if sum(map(Tensor.numel, dense_parameters(network))) < LIGHT_WEIGHTS else 1)
