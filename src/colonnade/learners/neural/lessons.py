"""The network as one learner of a blend: its answers for the rows that its members held out."""

import numpy as np
import torch

from colonnade.engine.runtime import Runtime, module_mode
from colonnade.learners.base import Lesson
from colonnade.learners.neural.batch import TableBatch, to_inputs
from colonnade.learners.neural.model_type import ModelType
from colonnade.learners.neural.plan import default_batch_size
from colonnade.learners.sample import Sample

WEIGHT_MICROSECONDS = 3.5e-5


def held_out_lessons(network: ModelType, sample: Sample, runtime: Runtime) -> dict[str, Lesson]:
    """Return each output's lesson. It has no state, since the network is saved by itself."""
    layout, inputs = network.layout, sample.inputs
    # With one fold, every member has held out the same rows, and they answer together.
    held = sample.held_by_members(network.members if len(sample.folds.held) > 1 else 1)
    logits = {
        each.name: np.zeros((len(sample.folds.parts), each.output_size), np.float32)
        for each in layout.outputs
    }
    size = max(default_batch_size(layout, network.config.trainer, runtime) // len(held), 1)
    with torch.no_grad(), module_mode(network, training=False):
        for start in range(0, held.shape[1], size):
            rows = held[:, start : start + size].ravel()
            tensors = to_inputs({key: array.take(rows, 0) for key, array in inputs.items()})
            batch = runtime.move(TableBatch(tensors, len(rows) // len(held), len(held) > 1))
            for name, own in network.batch_logits(batch).items():
                logits[name][rows] = own
    microseconds = WEIGHT_MICROSECONDS * network._row_work() / len(logits)
    return {name: Lesson({}, own, microseconds) for name, own in logits.items()}
