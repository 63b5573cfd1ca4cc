"""Answers that must match a regex or a JSON Schema, through llguidance."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from colonnade.errors import ConfigError, missing_extra

PATH = "output_features[0].decoder"
# With any amount of space allowed, a small model spends its tokens on that.
SPACING = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}


def _library() -> Any:
    try:
        import llguidance
    except ImportError:
        raise missing_extra("llm", "A regex or json_schema") from None
    return llguidance


def grammar(decoder: Mapping[str, Any]) -> str | None:
    """Compile a decoder's regex or json_schema to llguidance's grammar. Return None if it has neither."""
    regex, schema = decoder.get("regex"), decoder.get("json_schema")
    if regex is None and schema is None:
        return None
    if regex is not None and schema is not None:
        raise ConfigError(f"{PATH}: give a regex or a json_schema, not both.")
    matcher = _library().LLMatcher
    if regex is None:
        own = matcher.grammar_from_json_schema(schema, defaults=SPACING)
    else:
        own = matcher.grammar_from_regex(regex)
    failed, messages = matcher.validate_grammar_with_warnings(own)
    if failed:
        reason = " ".join(messages[0].split())[:300]
        raise ConfigError(f"{PATH}.{'json_schema' if regex is None else 'regex'} can't be used: {reason}")
    return own


class Constraint:
    """A grammar, bound to a tokenizer.

    `own` is the grammar, `tokenizer` the tokenizer's JSON, `size` the number of tokens, and `ends` the tokens
    that end an answer.
    """

    def __init__(self, own: str, tokenizer: str, size: int, ends: Sequence[int]) -> None:
        library = _library()
        tokens = library.LLTokenizer(tokenizer, n_vocab=size, eos_token=list(ends))
        self.start = library.LLMatcher(tokens, own, log_level=0)

    def follower(self) -> "Follower":
        """Return a new `Follower` at the grammar's start, for one row."""
        return Follower(self.start.deep_copy())


class Follower:
    """One row's place in the grammar."""

    def __init__(self, matcher: Any) -> None:
        self.matcher = matcher

    def forbidden(self, size: int) -> Tensor:
        """Return a mask over `size` tokens, true at those that may not come next."""
        allowed = np.frombuffer(self.matcher.compute_logit_bias(), np.uint8)[:size]
        if self.matcher.is_error():
            reason = self.matcher.get_error().split("\n")[0][:300]
            raise ConfigError(f"{PATH}: the regex or json_schema can't be followed: {reason}. Simplify it.")
        return torch.from_numpy(allowed == 0)

    def take(self, token: int) -> None:
        """Move past the token that was chosen."""
        self.matcher.consume_token(token)

    @property
    def complete(self) -> bool:
        """Whether nothing can follow."""
        return self.matcher.is_stopped()
