"""Temperatures, fitted on held-out rows, that make probabilities match how often they come true."""

import logging
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from colonnade.engine.runtime import Runtime, module_mode
from colonnade.errors import quote
from colonnade.features.labelled import Labelled
from colonnade.model.batch import TableBatch
from colonnade.model.model_type import ModelType

logger = logging.getLogger("colonnade")

MAX_LOGITS = 2_000_000
LOWEST, HIGHEST = 0.25, 4.0  # Rows that are all right would otherwise drive the temperature to 0.


def calibrate(network: ModelType, held_out: Iterable[TableBatch] | None, runtime: Runtime) -> None:
    for feature in network.layout.outputs:
        if not (isinstance(feature, Labelled) and feature.output.calibration):
            continue
        logits, truths = [], []
        with torch.no_grad(), module_mode(network, training=False):
            for batch in held_out or ():
                _, counts = feature.target(batch.truths[feature.name])
                logits.append(network.held_out_logits(runtime.move(batch))[feature.name][counts])
                truths.append(batch.truths[feature.name][counts])
                if sum(each.size for each in logits) > MAX_LOGITS:
                    break
        if not sum(map(len, truths)):
            logger.warning(f"The output {quote(feature.name)} is not calibrated, since no row was held out.")
            continue
        joined = np.concatenate(logits)
        joined = np.pad(joined, ((0, 0), (1, 0))) if feature.activation == "sigmoid" else joined
        feature.temperature = fit_temperature(joined, np.concatenate(truths))


def fit_temperature(logits: NDArray[Any], truth: NDArray[np.int64]) -> float:
    """The log loss is convex in 1 / temperature, so bisect on its slope."""
    logits = logits - logits.max(axis=1, keepdims=True)
    right = float(logits[np.arange(len(truth)), truth].mean(dtype=np.float64))
    low, high = LOWEST, HIGHEST
    for _ in range(14):
        middle = math.sqrt(low * high)
        odds = np.exp(logits / np.float32(middle))
        expected = float(((odds * logits).sum(axis=1) / odds.sum(axis=1)).mean(dtype=np.float64))
        low, high = (middle, high) if expected > right else (low, middle)
    return math.sqrt(low * high)
