"""Write a model as ONNX, Core ML or torch.export, with a check of the file and a report of what it cost."""

from typing import TYPE_CHECKING

from colonnade.lazy import on_first_use

if TYPE_CHECKING:
    from colonnade.export import coreml
    from colonnade.export.api import export
    from colonnade.export.failures import ExportError
    from colonnade.export.measures import (
        bytes_on_disk,
        changed_share,
        distinct_values,
        largest_error,
        parameter_count,
        psnr,
        sparsity,
    )
    from colonnade.predict.exported import Inputs, OnnxModel

__all__ = [
    "ExportError",
    "Inputs",
    "OnnxModel",
    "bytes_on_disk",
    "changed_share",
    "coreml",
    "distinct_values",
    "export",
    "largest_error",
    "parameter_count",
    "psnr",
    "sparsity",
]

# Imported on first use, so that `Inputs` and `OnnxModel` work where there is no torch.
_HOMES = {"ExportError": "failures", "export": "api"} | dict.fromkeys(
    ("Inputs", "OnnxModel"), ".predict.exported"
)
__getattr__ = on_first_use(__name__, dict.fromkeys(__all__, "measures") | _HOMES | {"coreml": ""})


def __dir__() -> list[str]:
    return list(__all__)
