"""Labels that are found in generated text, for an output with a `match` of the type regex."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.errors import ConfigError, quote
from colonnade.tables.parse.labels import label_key

DOUBT = 1e-3  # The probability that is left to the other labels, so that a wrong match has a finite loss.


def has_patterns(decoder: dict[str, Any]) -> bool:
    """Return whether a resolved decoder finds its labels in generated text."""
    return any(isinstance(each, dict) for each in decoder.get("match", {}).values())


class Matcher:
    """Gives a text the first label whose pattern or words it holds, in the order of `decoder.match`.

    Args:
        output: The fitted output.
        wording: What the model says for each of its labels.
        is_taught: Whether the model is shown that wording, in training or in examples.
    """

    def __init__(self, output: Any, wording: Sequence[str], is_taught: bool) -> None:
        decoder, keys = output.output.decoder, list(output.keys)
        match = decoder["match"]
        self.patterns = [
            (
                at,
                re.compile(
                    own["value"] if isinstance(own := match.get(key), dict) else re.escape(wording[at])
                ),
            )
            for key in dict.fromkeys([*match, *keys])
            for at in [keys.index(key)]
        ]
        fallback = decoder.get("fallback_label")
        self.size, self.fallback = len(keys), None if fallback is None else keys.index(label_key(fallback))
        for at, words in enumerate(wording if is_taught else ()):
            if (found := self.label(words)) not in (at, None):
                raise ConfigError(
                    f"output_features[0].decoder.match: the model is taught to say {quote(words)}, which "
                    f"would be read as the label {quote(output.classes[found])}. Mend the patterns."
                )

    def label(self, text: str) -> int | None:
        """Return the position of a text's label, or None if nothing matches and there is no fallback."""
        return next((at for at, pattern in self.patterns if pattern.search(text)), self.fallback)

    def logs(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return `[rows, labels]` of log probabilities, which are NaN in the rows that have no label."""
        logs = np.full((len(texts), self.size), np.nan, np.float32)
        for row, text in enumerate(texts):
            if (found := self.label(text)) is not None:
                logs[row] = math.log(DOUBT / (self.size - 1))
                logs[row, found] = math.log1p(-DOUBT)
        return logs
