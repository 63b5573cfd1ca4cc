"""Grown trees as an ONNX graph, with the columns that they read."""

from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.features.matrix import LABELS, InputMatrix, commonest, presence
from colonnade.learners.matrix_graph import MatrixGraph
from colonnade.learners.onnx_graph import ML_DOMAIN, ints
from colonnade.learners.trees.boosting import Grown, plain_labels
from colonnade.learners.trees.derived import FROM_ZERO, LEAST_DIVISOR
from colonnade.learners.trees.encodings import CrossTable, factors, span
from colonnade.learners.trees.forest import Forest
from colonnade.predict.predictor import Inputs

BELOW_ALL = -1e20  # Stands for a missing value, which one split then sets apart.


def _fills(matrix: InputMatrix) -> NDArray[np.float32]:
    """Where training had no missing value, trees know nothing of one, and it counts as the median.

    So it does in a rising or falling column, where a value below all others must get an extreme answer.
    """
    apart = (matrix.field("has_missing") > 0) & (matrix.field("direction") == 0)
    return np.where(apart, np.float32(BELOW_ALL), matrix.field("middle"))


def _members(matrix: InputMatrix) -> dict[str, NDArray[np.int64]]:
    """The commonest members of each set and bag. A text's commonest tokens would tell nothing."""
    return {key: commonest(feature) for key, feature in matrix.bags.items() if feature.type != "text"}


def plain_columns(matrix: InputMatrix, inputs: Inputs) -> NDArray[np.float32]:
    """Return the columns that are the same in every fold: numbers, a few labels' codes, and sets' members."""
    numbers = matrix.numbers(inputs)
    parts = [
        np.where(np.isnan(numbers), _fills(matrix), numbers),
        matrix.labels(inputs)[:, plain_labels(matrix.label_sizes)],
    ]
    parts += [presence(inputs[key], codes) for key, codes in _members(matrix).items()]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def write_columns(graph: MatrixGraph, grown: Grown) -> str:
    """Add the plain, the encoded and the derived columns, and return the name of their matrix."""
    matrix, op = graph.matrix, graph.op
    parts = [graph.filled(_fills(matrix))] if matrix.quantities else []
    if plain := plain_labels(matrix.label_sizes):
        parts.append(graph.floats(graph.pick(LABELS, plain)))
    for key, codes in _members(matrix).items():
        if len(codes):
            equal = op("Equal", op("Unsqueeze", key, ints(2)), codes.astype(matrix.layout.forms[key][0]))
            parts.append(op("Min", graph.total(graph.floats(equal)), np.float32(1)))
    if grown.crosses:
        parts.append(_crosses(graph, grown.crosses))
    for key, table in zip(matrix.bags, grown.tokens, strict=True):
        counted = np.hstack([table, np.arange(len(table))[:, None] > 0], dtype=np.float32)
        sums = graph.total(op("Gather", counted, key))
        length = graph.pick(sums, [table.shape[1]])
        parts += [
            op("Div", graph.pick(sums, range(table.shape[1])), op("Max", length, np.float32(1))),
            length,
        ]
    filled, zeros = graph.filled(matrix.field("middle")) if grown.derived else "", matrix.field("zero")
    for kind, own in groupby(grown.derived, lambda each: each.kind):
        left, right = (
            op("Sub", graph.pick(filled, side), zeros[list(side)])
            if kind in FROM_ZERO
            else graph.pick(filled, side)
            for side in list(zip(*own, strict=True))[1:]
        )
        parts.append(op(kind, left, op("Add", op("Abs", right), LEAST_DIVISOR) if kind == "Div" else right))
    return graph.join(parts)


def _crosses(graph: MatrixGraph, tables: list[CrossTable]) -> str:
    """All tables become one, in which each has its own range of keys. Row 0 is for an unknown key."""
    op, sizes, width = graph.op, graph.matrix.label_sizes, max(each.values.shape[1] for each in tables)
    starts = np.cumsum([0, *(span(each.columns, sizes) for each in tables)])[:-1]
    keys: Any = starts
    for place in range(max(len(each.columns) for each in tables)):
        columns, steps = zip(
            *(
                (each.columns[place], factors(each.columns, sizes)[place])
                if place < len(each.columns)
                else (0, 0)
                for each in tables
            ),
            strict=True,
        )
        keys = op("Add", op("Mul", graph.pick(LABELS, columns), ints(*steps)), keys)
    known = np.concatenate([[-1], *(each.keys + start for each, start in zip(tables, starts, strict=True))])
    rows = op(
        "LabelEncoder",
        keys,
        domain=ML_DOMAIN,
        keys_int64s=known,
        values_int64s=np.arange(len(known)),
        default_int64=0,
    )
    padded = (np.pad(each.values, ((0, 0), (0, width - each.values.shape[1]))) for each in tables)
    values = op("Flatten", op("Gather", np.concatenate([np.zeros((1, width), np.float32), *padded]), rows))
    return graph.pick(
        values, [at * width + own for at, each in enumerate(tables) for own in range(each.values.shape[1])]
    )


def write_forest(graph: MatrixGraph, columns: str, forest: Forest, start: NDArray[Any]) -> str:
    """Add the trees, and return the name of their logits. `start` has each logit before the first tree."""
    trees = np.repeat(np.arange(len(forest.sizes)), forest.sizes)
    nodes, leaves = np.arange(len(trees)) - (forest.sizes.cumsum() - forest.sizes)[trees], forest.left == 0
    return graph.op(
        "TreeEnsembleRegressor",
        columns,
        domain=ML_DOMAIN,
        n_targets=len(start),
        base_values=np.asarray(start, np.float32),
        nodes_treeids=trees,
        nodes_nodeids=nodes,
        nodes_modes=np.where(leaves, b"LEAF", b"BRANCH_LEQ"),
        nodes_featureids=forest.columns,
        nodes_values=forest.thresholds,
        nodes_truenodeids=forest.left,
        nodes_falsenodeids=forest.right,
        target_treeids=trees[leaves],
        target_nodeids=nodes[leaves],
        target_ids=forest.targets[trees[leaves]],
        target_weights=forest.values[leaves],
    )
