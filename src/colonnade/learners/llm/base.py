"""The base model: where it is, which revision, its tokenizer and its weights."""

import hashlib
import json
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

import torch

from colonnade import telemetry
from colonnade.errors import ColonnadeError, ConfigError, ModelError, missing_extra, quote
from colonnade.system import downloads, hub
from colonnade.system.temporary import temporary_folder

TRUST_VARIABLE = "COLONNADE_TRUST_REMOTE_CODE"
# What a model with all its weights keeps of its base, so that it needs it no more.
OWN_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
SAMPLED_BLOCKS, BLOCK_BYTES = 256, 4096
# By logger, warnings that change no result: a cast that every 8-bit product makes, and kernels for GPUs.
NO_NEWS = {
    "bitsandbytes.autograd._functions": "inputs will be cast",
    "transformers.integrations.hub_kernels": "is falling back to its reference PyTorch implementation",
}


def _fingerprint(folder: Path) -> str:
    """Hash samples of the weights and tokenizer. Reading it all would take as long as loading the model."""
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix == ".safetensors" or path.name.startswith(("pytorch_model", "tokenizer.json")):
            size = path.stat().st_size
            digest.update(f"{path.name} {size}".encode())
            with path.open("rb") as file:
                for start in range(0, size, max(size // SAMPLED_BLOCKS, BLOCK_BYTES)):
                    file.seek(start)
                    digest.update(file.read(BLOCK_BYTES))
    return digest.hexdigest()[:40]


def _without_kernels(section: dict[str, Any]) -> dict[str, Any]:
    """Drop keys such as attn_implementation, which can name code on the hub."""
    return {key: value for key, value in section.items() if "implementation" not in key}


def _is_news(record: logging.LogRecord) -> bool:
    return NO_NEWS[record.name] not in str(record.msg)


class Pinned:
    """A pretrained model on the hub or in a folder, of which a saved model needs the very same revision.

    Nothing is read until it is asked for.
    """

    key: ClassVar[str]  # The config's key that names it.

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self.revision = name, revision
        self.saved: dict[str, Any] | None = None

    def refused(self, problem: str) -> ColonnadeError:
        """Return the error to raise for a problem with the model, which ends a sentence after its name."""
        kind = ConfigError if self.saved is None else ModelError
        return kind(f"{self.key}: {quote(self.name, 200)} {problem}")

    @cached_property
    def origin(self) -> dict[str, Any]:
        """Where the model is: its `folder`, which is None for the hub, and its `revision`."""
        saved, asked = self.saved, self.revision
        if saved is not None and ("files" in saved or saved["folder"] is None):
            return saved
        places = [Path(each).expanduser() for each in (saved and saved["folder"], self.name) if each]
        folders = [each for each in places if (each / "config.json").is_file()]
        if saved is not None:
            for folder in folders:
                if _fingerprint(folder) == saved["revision"]:
                    return saved | {"folder": str(folder)}
            problem = (
                "has changed since" if folders else f"is no longer at {saved['folder']}, where it was when"
            )
            raise self.refused(f"{problem} the model was saved. Put that copy of it back.")
        if places[0].is_dir():
            if not folders or asked:
                raise self.refused(
                    "is a folder, so remove base_model_revision."
                    if folders
                    else "has no config.json, so it isn't a model that transformers saved."
                )
            return {"folder": str(folders[0].resolve()), "revision": _fingerprint(folders[0])}
        with self._reading():
            return {"folder": None, "revision": downloads.snapshot(self.name, self.refused, asked).name}

    @property
    def trusted(self) -> bool:
        """Whether the model's own code may run."""
        return False

    @contextmanager
    def _reading(self, part: str = "model") -> Iterator[Any]:
        if find_spec("transformers") is None:
            raise missing_extra("llm", "An LLM")
        try:
            with hub.transformers() as library, warnings.catch_warnings(action="ignore"):
                yield library
        except (ColonnadeError, MemoryError):
            raise
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise self.refused(
                    "needs code of its own, which would run on this machine. If you trust it, set "
                    f"trust_remote_code: true, and put its name in the variable {TRUST_VARIABLE}."
                    if self.key == Base.key
                    else "needs code of its own, which is never run. Choose another model."
                ) from None
            reason = " ".join(str(error).split("\n")[0].split())[:300]
            raise self.refused(
                f"has no {part} that can be loaded. {type(error).__name__}: {reason}"
            ) from error

    @contextmanager
    def _place(self, weights: bool = False) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the name or folder, and the keywords, that a `from_pretrained` takes.

        A hub's model is downloaded first, and its weights too if `weights` is true.
        """
        origin, settings = self.origin, {"trust_remote_code": self.trusted}
        if "files" in origin:
            config = json.loads(origin["files"]["config.json"], object_hook=_without_kernels)
            files = origin["files"] | {"config.json": json.dumps(config)}
            with temporary_folder() as folder:
                for name in files.keys() & OWN_FILES:
                    Path(folder, name).write_text(files[name], encoding="utf-8")
                yield str(folder), settings
        elif origin["folder"]:
            yield origin["folder"], settings
        else:
            revision = origin["revision"]
            with self._reading():
                downloads.snapshot(
                    self.name, self.refused, revision, downloads.ANY_WEIGHTS if weights else ()
                )
            # Only transformers knows which files a model's own code needs.
            local = {"local_files_only": not self.trusted}
            # Its search for an adapter beside the weights has keywords of its own.
            adapter = {"adapter_kwargs": local} if weights else {}
            yield self.name, settings | local | adapter | {"revision": revision}


class Base(Pinned):
    """Finds and loads the pretrained model that `base_model` names."""

    key = "base_model"

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options["base_model"], options["base_model_revision"])
        self.options = options
        self.rope_scaling = (options.get("model_parameters") or {}).get("rope_scaling")

    def state(self, whole: bool) -> dict[str, Any]:
        """Return what a saved model keeps of its base: where it is, and its revision.

        With `whole`, it also holds the files that make the base unnecessary, unless the base has code of its
        own.
        """
        if self.saved is not None:
            return self.saved
        has_code = any(
            type(each).__module__.startswith("transformers_modules") for each in (self.config, self.tokenizer)
        )
        has_code = has_code or (self.trusted and hasattr(self.config, "auto_map"))
        return self.origin | ({"files": self._own_files} if whole and not has_code else {})

    @property
    def trusted(self) -> bool:
        """Whether the base's own code may run.

        A config may come from someone else's saved folder, so the environment must name the model too.
        """
        if "files" in self.origin:
            return False
        return self.options["trust_remote_code"] and os.environ.get(TRUST_VARIABLE) == self.name

    @cached_property
    def tokenizer(self) -> Any:
        """The base's transformers tokenizer, which must have a tokenizer.json."""
        with self._place() as (place, settings), self._reading("tokenizer") as library:
            tokenizer = library.AutoTokenizer.from_pretrained(place, **settings)
        if (
            not hasattr(tokenizer, "backend_tokenizer")
            or tokenizer.backend_tokenizer.get_vocab_size(False) < 8
        ):
            raise self.refused("has no tokenizer.json. Save its tokenizer beside it.")
        return tokenizer

    @cached_property
    def config(self) -> Any:
        """The base's transformers config, which must be that of a causal language model."""
        with self._place() as (place, settings), self._reading("config") as library:
            config = library.AutoConfig.from_pretrained(place, **settings)
        names = config.architectures or ["ForCausalLM"]
        causal = any(
            name.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")) for name in names
        )
        if config.is_encoder_decoder or not causal:
            raise self.refused(f"is a {names[0]}, and not a causal language model.")
        if self.rope_scaling:
            self._scale_rope(config.get_text_config(), self.rope_scaling)
        return config

    def _scale_rope(self, config: Any, scaling: Mapping[str, Any]) -> None:
        own = getattr(config, "rope_parameters", None) or {}
        if own.get("rope_type") not in ("default", "linear", "dynamic"):
            has = "scales its rotary positions in a way of its own" if own else "has no rotary positions"
            raise self.refused(f"{has}. Remove model_parameters.rope_scaling.")
        config.rope_parameters = {key: value for key, value in own.items() if key != "type"} | dict(scaling)

    @cached_property
    def generation_config(self) -> Any:
        """The base's settings for generation, or those that follow from its config if it has none."""
        with self._place() as (place, settings), self._reading("generation config") as library:
            try:
                return library.GenerationConfig.from_pretrained(
                    place, revision=settings.get("revision", "main"), local_files_only=True
                )
            except OSError:
                return library.GenerationConfig.from_model_config(self.config)

    @cached_property
    def _own_files(self) -> dict[str, str]:
        with temporary_folder() as folder, self._reading():
            self.config.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
            self.generation_config.to_json_file(Path(folder, "generation_config.json"))
            paths = [Path(folder, name) for name in OWN_FILES]
            return {path.name: path.read_text(encoding="utf-8") for path in paths if path.is_file()}

    def load(self) -> Any:
        """Return the base's network, in eval mode.

        For a saved model that holds all its weights, they are random until the caller loads them.
        """
        for name in NO_NEWS:
            logging.getLogger(name).addFilter(_is_news)
        config, dtype = self.config, getattr(torch, self.options["dtype"])
        with (
            self._place(weights=True) as (place, settings),
            self._reading("causal language model") as library,
        ):
            kind = library.AutoModelForCausalLM
            if "files" in self.origin:
                return kind.from_config(config, dtype=dtype, **settings).eval()
            settings |= {"config": config} if self.rope_scaling else {}
            model, report = kind.from_pretrained(
                place, dtype=dtype, output_loading_info=True, **settings, **self._quantization(library)
            )
        if report["missing_keys"]:
            raise self.refused(f"lacks weights of a causal model, such as {min(report['missing_keys'])}.")
        # On CPUs with bfloat16, bitsandbytes would repack 4-bit weights at their first evaluation. That
        # rounds their scales, so answers would depend on the machine, and it fails for some shapes.
        for part in model.modules():
            if hasattr(part, "support_avx512bf16_for_cpu"):
                part.support_avx512bf16_for_cpu = False
        return model.eval()

    def _quantization(self, library: Any) -> dict[str, Any]:
        if self.options["quantization"] is None:
            return {}
        if find_spec("bitsandbytes") is None:
            raise missing_extra("bitsandbytes", "quantization")
        own = dict(self.options["quantization"])
        own["bnb_4bit_compute_dtype"] = own["bnb_4bit_compute_dtype"] or self.options["dtype"]
        own[f"load_in_{own.pop('bits')}bit"] = True
        try:
            telemetry.import_bitsandbytes()
        except Exception as error:
            raise self.refused(f"can't be quantized here: bitsandbytes fails with {error}.") from error
        device = torch.cuda.current_device() if torch.cuda.is_available() else "cpu"
        return {"quantization_config": library.BitsAndBytesConfig(**own), "device_map": {"": device}}
