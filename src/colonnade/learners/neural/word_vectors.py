"""An encoder's `pretrained_embeddings`: a text file with a word and its vector on each line.

It is read when training starts. The vectors are then among the model's weights, so the model needs no file.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from colonnade.config.config import Config
from colonnade.errors import ConfigError, quote
from colonnade.features.token_codes import RESERVED, Vocabulary
from colonnade.learners.neural.encoders.bags import Members
from colonnade.learners.neural.encoders.categories import Mixed
from colonnade.learners.neural.encoders.sequences import TokenVectors
from colonnade.learners.neural.layers.members import Copies
from colonnade.learners.neural.network import Network
from colonnade.registry import lookup

KEY = "pretrained_embeddings"


def _lines(path: str) -> Iterator[tuple[int, str]]:
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                # The files of word2vec and fastText begin with their number of words and their width.
                is_header = number == 1 and len(line.split()) == 2 and all(map(str.isdigit, line.split()))
                if line.strip() and not is_header:
                    yield number, line
    except OSError as error:
        raise ConfigError(f"{KEY}: {quote(path, 200)} can't be opened: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{KEY}: {quote(path, 200)} isn't UTF-8 text. Unpack it, or save it so.") from None


def _file(encoder: dict[str, Any], feature_type: str) -> str | None:
    return (
        encoder.get(KEY)
        if encoder.get(KEY) and lookup("encoder", encoder["type"], feature_type).built_in
        else None
    )


def with_vector_widths(config: Config) -> Config:
    """Return the config with each such encoder's `embedding_size` set to the width of its file's vectors."""
    inputs = list(config.input_features)
    for at, spec in enumerate(inputs):
        if path := _file(spec.encoder, spec.type):
            if (width := len(next(_lines(path), (0, ""))[1].split()) - 1) < 1:
                raise ConfigError(
                    f"{KEY}: {quote(path, 200)} should have a word and its numbers on each line."
                )
            inputs[at] = spec.model_copy(update={"encoder": spec.encoder | {"embedding_size": width}})
    return replace(config, input_features=inputs)


def _vectors(path: str, words: list[str], width: int, name: str) -> Tensor:
    """Return a vector for each word. One that the file lacks gets the mean of those that it has."""
    places, found = (
        {word: at for at, word in enumerate(words)},
        np.full((len(words), width), np.nan, np.float32),
    )
    for number, line in _lines(path):
        word, *values = line.rsplit(maxsplit=width)
        if word in places:
            try:
                found[places.pop(word)] = np.asarray_chkfinite(values, np.float32).reshape(width)
            except ValueError:
                raise ConfigError(
                    f"{KEY}: line {number:,} of {quote(path, 200)} should have a word and {width} numbers."
                ) from None
    if len(places) == len(words):
        raise ConfigError(
            f"{KEY}: {quote(path, 200)} has no word of the input {quote(name)}. Check the file, and the "
            "input's preprocessing.lowercase and tokenizer."
        )
    return torch.from_numpy(np.where(np.isnan(found), np.nanmean(found, axis=0), found))


def _tables(encoder: nn.Module, name: str, feature: Any) -> list[Tensor]:
    """Return views of `[codes, width]` of the feature's embeddings, one for each member."""
    if isinstance(encoder, Mixed):
        return encoder.embeddings_of(name)
    if isinstance(encoder, Members):
        return list(encoder.table.weight.detach().view(feature.size, encoder.table.members, -1).unbind(1))
    assert isinstance(encoder, Copies)
    return [each.weight.detach() for each in encoder.modules() if isinstance(each, TokenVectors)]


def load_word_vectors(network: nn.Module) -> None:
    """Start the embeddings of the network's encoders from the files that they name."""
    if not isinstance(network, Network):
        return
    for feature in network.layout.inputs:
        spec: Any = feature.spec
        if spec.tied or not (path := _file(spec.encoder, spec.type)):
            continue
        coder = getattr(feature, "coder", None)
        words = coder.tokens if isinstance(coder, Vocabulary) else getattr(feature, "keys", None)
        if words is None:
            raise ConfigError(
                f"{KEY}: the input {quote(feature.name)} has no vocabulary of words. Remove the key."
            )
        vectors = _vectors(path, words, spec.encoder["embedding_size"], feature.name)
        encoder = next(own for feed, own in network.encoders.calls if feature.name in feed.names)
        for table in _tables(encoder, feature.name, feature):
            table[RESERVED:] = vectors
