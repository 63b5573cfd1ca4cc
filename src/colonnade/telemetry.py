"""Keeping the libraries that Colonnade imports from calling their makers."""

import importlib
import logging
import os
import sys
from importlib.util import find_spec

SWITCHES = {
    "ORT_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",  # transformers, peft, kernels and hf-xet follow it too.
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # Else transformers asks the hub to convert a model that it loads.
}


def turn_off() -> None:
    """Turn telemetry off in this process, and in those that it starts.

    `import colonnade` calls this, so it also runs in every worker and on every Spark executor.
    """
    os.environ.update(SWITCHES)
    # On CUDA, transformers would fetch compiled code from the hub and run it, even for a model in a folder.
    os.environ.setdefault("USE_HUB_KERNELS", "NO")
    # These two read their variable once, so a copy that was imported before Colonnade has to be told.
    if disable := getattr(sys.modules.get("onnxruntime"), "disable_telemetry_events", None):
        disable()
    if constants := sys.modules.get("huggingface_hub.constants"):
        vars(constants)["HF_HUB_DISABLE_TELEMETRY"] = True


def import_bitsandbytes() -> None:
    """Import bitsandbytes, if it is installed, without the download that its import would start.

    On a CPU with bfloat16 it fetches compiled code from the Hugging Face hub through the `kernels` package,
    and has no switch for that. Colonnade never runs that code. Call this before anything imports peft too,
    which imports bitsandbytes.
    """
    if "bitsandbytes" in sys.modules or find_spec("bitsandbytes") is None:
        return
    logger = logging.getLogger("bitsandbytes.backends.cpu.ops")  # It would advise installing `kernels`.
    kernels, disabled = sys.modules.get("kernels"), logger.disabled
    sys.modules["kernels"], logger.disabled = None, True  # type: ignore[assignment]  # Its import now fails.
    try:
        importlib.import_module("bitsandbytes")
    finally:
        logger.disabled = disabled
        del sys.modules["kernels"]
        if kernels is not None:
            sys.modules["kernels"] = kernels
