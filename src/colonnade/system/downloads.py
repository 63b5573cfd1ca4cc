"""Bringing a model's files from the Hugging Face hub into its cache, and saying why that failed.

Every download of an encoder, an LLM, an adapter or a forecaster is made here, and the libraries then read the
cache alone. Left to themselves, they would take a file that failed to arrive for one that the model lacks,
and so go on without its chat template or its image size.
"""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from colonnade.errors import ColonnadeError, missing_extra

logger = logging.getLogger("colonnade")

# Makes the error that names the model and its config key, given the end of that sentence.
Refuse = Callable[[str], ColonnadeError]

CONFIG = "config.json"
# All that the libraries may read beside the config and the weights. A model has only a few of these.
SMALL_FILES = (
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "1_Pooling/config.json",
    "chat_template.jinja",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
)
SAFETENSORS = ("model.safetensors", "model.safetensors.index.json")
ANY_WEIGHTS = (*SAFETENSORS, "pytorch_model.bin", "pytorch_model.bin.index.json")
_RETRY = re.compile(r"thrown while requesting|\[Retry \d|Error while downloading")
_RETRY_LOGGERS = ("huggingface_hub.utils._http", "huggingface_hub.file_download")
# The name, file and revision of what is known not to exist. The cache records that for the hub, not a mirror.
_absent: set[tuple[str, str, str | None]] = set()


def snapshot(name: str, refuse: Refuse, revision: str | None = None, weights: Sequence[str] = ()) -> Path:
    """Return the cache's folder of a model, with what it lacked downloaded. Its name is the commit's hash.

    Args:
        name: The model's name on the hub.
        refuse: Makes the error to raise.
        revision: A branch, a tag or a commit. The default is the main branch.
        weights: The files that may hold or list the weights, of which the first that exists is fetched.
    """
    config = fetch(name, CONFIG, refuse, revision)
    if config is None:
        raise refuse(f"has no {CONFIG}, so it isn't a model that transformers saved.")
    folder, commit = config.parent, config.parent.name
    from huggingface_hub import constants, try_to_load_from_cache

    unknown = [file for file in SMALL_FILES if try_to_load_from_cache(name, file, revision=commit) is None]
    # Another program may have filled the cache, and left no record of the files that the model lacks.
    if unknown and not (
        constants.HF_HUB_OFFLINE or (_has_weights(folder, ANY_WEIGHTS) and not _answers(name, commit))
    ):
        for file in unknown:
            fetch(name, file, refuse, commit)
    if not _has_weights(folder, weights):
        found = next(filter(None, (fetch(name, file, refuse, commit) for file in weights)), None)
        for shard in _shards(found) if found else ():
            fetch(name, shard, refuse, commit)
    return folder


def fetch(name: str, file: str, refuse: Refuse, revision: str | None = None) -> Path | None:
    """Return the path of one of a model's files, or None if it has no such file.

    The hub is asked only about a file of which the cache knows nothing. A file enters the cache by a rename,
    once all of it has arrived.
    """
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError:
        raise missing_extra("text", "A pretrained model") from None
    if (name, file, revision) in _absent:
        return None
    try:
        if (known := try_to_load_from_cache(name, file, revision=revision)) is not None:
            return Path(known) if isinstance(known, str) else None
        with _retries_told_once(name):
            return Path(hf_hub_download(name, file, revision=revision))
    except MemoryError:
        raise
    except Exception as error:
        if _is_absent(error, file):
            _absent.add((name, file, revision))
            return None
        why = _why(error, file, revision)
        raise refuse(f"is not a folder, and can't be downloaded from the Hugging Face hub. {why}") from error


def _cause(error: BaseException) -> tuple[BaseException, int | None]:
    """Return the error behind a bare "not in the cache", and the hub's status if it gave one."""
    from huggingface_hub import errors

    cause = (error.__cause__ or error) if isinstance(error, errors.LocalEntryNotFoundError) else error
    return cause, getattr(getattr(cause, "response", None), "status_code", None)


def _is_absent(error: BaseException, file: str) -> bool:
    """Return whether a download failed only because the model has no such file."""
    from huggingface_hub import errors

    cause, status = _cause(error)
    if status != 404 or isinstance(cause, errors.RepositoryNotFoundError | errors.RevisionNotFoundError):
        return False
    # A mirror doesn't say what it didn't find. If that is the config, it is likely to lack the whole model.
    return isinstance(cause, errors.EntryNotFoundError) or file != CONFIG


def _shards(weights: Path) -> list[str]:
    """Return the files that an index of weights lists. Loading reports an index that is damaged."""
    try:
        index = json.loads(weights.read_bytes()) if weights.suffix == ".json" else {}
        return sorted(set(index["weight_map"].values()))
    except (ValueError, KeyError, TypeError, AttributeError):
        return []


def _has_weights(folder: Path, files: Sequence[str]) -> bool:
    present = [folder / file for file in files if (folder / file).is_file()]
    return bool(present) and all((folder / shard).is_file() for shard in _shards(present[0]))


@cache
def _answers(name: str, commit: str) -> bool:
    """Return whether the hub serves this model, or is only busy. It is asked once, with no retry."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, CONFIG, revision=commit))
    except Exception as error:  # The HTTP library, and so the errors' base, differs between versions.
        status = _cause(error)[1] or 0
        return status == 429 or status >= 500
    return True


@contextmanager
def _retries_told_once(name: str) -> Iterator[None]:
    """Replace the library's two warnings for each retry by one line of progress."""
    told = False

    def passes(record: logging.LogRecord) -> bool:
        nonlocal told
        if not _RETRY.search(record.getMessage()):
            return True
        if not told:
            logger.info(f"The download of {name} is held up, and is being tried again.")
        told = True
        return False

    for each in _RETRY_LOGGERS:
        logging.getLogger(each).addFilter(passes)
    try:
        yield
    finally:
        for each in _RETRY_LOGGERS:
            logging.getLogger(each).removeFilter(passes)


def _why(error: BaseException, file: str, revision: str | None) -> str:
    """Return sentences that say why a download failed, and what to do about it."""
    from huggingface_hub import constants, errors

    cause, status = _cause(error)
    log_in = "set HF_TOKEN or run `hf auth login`"
    if isinstance(cause, errors.GatedRepoError):
        return f"It is gated. Accept its terms on its page there, and then {log_in} with that account."
    if isinstance(cause, errors.RevisionNotFoundError):
        return f"It has no revision {revision!r}. Give one of its branches, tags or commits."
    if isinstance(cause, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (401, 404):
        return (
            f"No model has that name at {constants.ENDPOINT}. Check the spelling, as in owner/model. For a "
            f"private one, {log_in}."
        )
    if constants.HF_HUB_OFFLINE:
        return f"HF_HUB_OFFLINE is set, and {file} is not in the cache. Unset it for one run."
    if status == 429:
        return f"The hub's rate limit was reached. Wait a few minutes, or for a higher limit, {log_in}."
    if status is not None:
        advice = "Try again later." if status >= 500 else "Check HF_TOKEN, HF_ENDPOINT and your proxy."
        return f"The hub answered with status {status} for {file}. {advice}"
    if isinstance(error, errors.LocalEntryNotFoundError):
        return (
            f"{constants.ENDPOINT} can't be reached, and {file} is not in the cache. Check the connection "
            "and HTTPS_PROXY, or download the model elsewhere and give its folder."
        )
    if isinstance(cause, OSError) and cause.errno and not isinstance(cause, ConnectionError | TimeoutError):
        return (
            f"The cache {constants.HF_HUB_CACHE} can't be written: {cause.strerror}. Free some space there, "
            "or set HF_HOME to another folder."
        )
    return (
        f"The download of {file} was cut short ({type(cause).__name__}). Check the connection and run again: "
        "the files that arrived whole are kept."
    )
