"""What a saved package holds."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from colonnade.errors import ModelError, quote
from colonnade.export.coreml.library import coremltools
from colonnade.export.measures import bytes_on_disk
from colonnade.predict.recipe import METADATA_KEY

_CONTENTS = Path("Data", "com.apple.CoreML")
_KINDS = {"lut": "palette", "scale": "int8", "affine": "int8", "cast": "fp16"}  # By a word of the op's name.


class StoredTensor(NamedTuple):
    """A compressed tensor of a package."""

    name: str
    kind: str  # fp32, fp16, palette, or int8, which also stands for integers of 4 bits.
    pruned: bool
    values: NDArray[Any]


def _contents(path: str | os.PathLike[str]) -> Path:
    if not (Path(path) / _CONTENTS / "model.mlmodel").is_file():
        raise ModelError(
            f"{quote(str(path), 200)} is not a Core ML package. Give the .mlpackage that an export wrote."
        )
    return Path(path) / _CONTENTS


def _damaged(path: str | os.PathLike[str], error: Exception) -> ModelError:
    return ModelError(f"The Core ML package {quote(str(path), 200)} is damaged ({error}). Export it again.")


def weight_bytes(path: str | os.PathLike[str]) -> int:
    """Measure the weights of a Core ML package.

    Args:
        path: The `.mlpackage` folder.

    Returns:
        The size of its `weight.bin` in bytes, or 0 if it has none.
    """
    weights = _contents(path) / "weights"
    return bytes_on_disk(weights) if weights.exists() else 0


def read_spec(path: str | os.PathLike[str]) -> Any:
    """Return the package's specification: the protobuf message with its program and its metadata."""
    with coremltools() as library:
        encoded = (_contents(path) / "model.mlmodel").read_bytes()
        try:
            return library.proto.Model_pb2.Model.FromString(encoded)
        except Exception as error:
            raise _damaged(path, error) from error


def read_program(path: str | os.PathLike[str]) -> Any:
    """Return the main function of the package's MIL program, with its weights loaded."""
    spec = read_spec(path)
    with coremltools():
        from coremltools.converters.mil.frontend.milproto.load import load

        try:
            return load(spec, spec.specificationVersion, str(_contents(path) / "weights")).functions["main"]
        except Exception as error:
            raise _damaged(path, error) from error


def metadata(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read what a package says must be done before its model is called, and after.

    Args:
        path: An `.mlpackage` folder that `export` wrote.

    Returns:
        A dict whose `inputs` and `outputs` have an entry each, with its `coreml_name` and any classes.
    """
    text = read_spec(path).description.metadata.userDefined.get(METADATA_KEY)
    if not text:
        raise ModelError(
            f"The package {quote(str(path), 200)} has no metadata of Colonnade's. Export it again."
        )
    return json.loads(text)


def operations(block: Any) -> Iterator[Any]:
    """Yield a block's ops in order, each after those of the blocks inside it."""
    for op in list(block.operations):
        for inner in op.blocks:
            yield from operations(inner)
        yield op


def _decodes(op: Any) -> bool:
    return op is not None and op.op_type.startswith("constexpr_")


def decoded(op: Any) -> Any:
    """Return what an op that decodes a compressed tensor gives."""
    if op.op_type == "constexpr_lut_to_dense" and _decodes(op.lut.op):  # coremltools can't, if it is scaled.
        axis = None if op.vector_axis is None else op.vector_axis.val
        return op.decompress(op.indices.val, decoded(op.lut.op), axis)
    return op.materialized_val_inference()


def _words(op: Any) -> list[str]:
    """The words in the names of the ops that decode a tensor, from the first op to this one."""
    earlier = {var.op for var in op.get_flattened_inputs() if _decodes(var.op)}
    return [word for each in earlier for word in _words(each)] + op.op_type.split("_")


def stored_tensors(path: str | os.PathLike[str]) -> list[StoredTensor]:
    """Decode each compressed tensor from a package's saved files.

    Args:
        path: The `.mlpackage` folder.

    Returns:
        For each compressed tensor: its `name`, its `kind`, whether it is `pruned`, and its `values`.
    """
    found = []
    for op in operations(read_program(path)):
        if _decodes(op) and not any(_decodes(each) for var in op.outputs for each in var.child_ops):
            words, values = _words(op), decoded(op)
            pruned = "sparse" in words
            plain = "fp16" if values.dtype == "float16" else "fp32"
            kind = next((own for word, own in _KINDS.items() if word in words), plain)
            found.append(StoredTensor(op.outputs[0].name, kind, pruned, values))
    return found
