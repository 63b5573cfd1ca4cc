"""The ways to compress, and their names."""

import re
from dataclasses import dataclass
from typing import Literal

from colonnade.errors import ConfigError, quote, suggest

Kind = Literal["fp32", "fp16", "int8", "palette"]

_PRECISIONS: dict[str, tuple[Kind, int]] = {
    "none": ("fp32", 32),
    "fp16": ("fp16", 16),
    "int8": ("int8", 8),
    **{f"palette{bits}": ("palette", bits) for bits in (8, 6, 4, 2)},
}
_SYNONYMS = {"fp32": "none", "float32": "none", "float16": "fp16"}


@dataclass(frozen=True)
class Method:
    """How a weight's values are stored, and how many of them are set to zero first.

    Args:
        kind: fp32, fp16, int8 or palette.
        bits: The bits for each value that is kept.
        pruned: The per cent of each tensor that is set to zero.
    """

    kind: Kind = "fp32"
    bits: int = 32
    pruned: int = 0

    @property
    def precision(self) -> str:
        """The name without the pruning."""
        return next(name for name, own in _PRECISIONS.items() if own == (self.kind, self.bits))

    @property
    def name(self) -> str:
        """The name that `parse` reads, such as `prune50+int8`."""
        if not self.pruned:
            return self.precision
        return f"prune{self.pruned}" + ("" if self.kind == "fp32" else f"+{self.precision}")


def parse(text: str | Method, key: str = "compress") -> Method:
    """Read the name of a compression method, or raise a `ConfigError` that lists the valid ones.

    Args:
        text: A name such as `int8`, `prune50` or `prune75+palette4`. A `Method` is returned as it is.
        key: The option that the name was given for, which an error begins with.

    Returns:
        The method.
    """
    if isinstance(text, Method):
        return text
    precisions, shares = [], []
    for part in map(str.strip, str(text).lower().split("+")):
        if found := re.fullmatch(r"prune([0-9.]+)", part):
            if not re.fullmatch(r"[1-9][0-9]?", found[1]):
                raise ConfigError(
                    f"{key}: in {quote(text)}, give the share to prune in whole per cent from 1 to 99, "
                    "as in prune50."
                )
            shares.append(int(found[1]))
        elif (name := _SYNONYMS.get(part, part)) in _PRECISIONS:
            precisions.append(_PRECISIONS[name])
        else:
            raise ConfigError(
                f"{key}: there is no method {quote(part)}. {suggest(part, [*_PRECISIONS, 'prune50'])} "
                "Pruning takes any per cent, and joins another method as in prune75+int8."
            )
    if len(precisions) > 1 or len(shares) > 1:
        raise ConfigError(
            f"{key}: {quote(text)} joins two methods of one sort. Give one precision and at most one "
            "pruning, as in prune50+palette4."
        )
    kind, bits = precisions[0] if precisions else _PRECISIONS["none"]
    return Method(kind, bits, sum(shares))


# What a search for the smallest acceptable file tries, from the fewest bits for a weight to the most.
CANDIDATES = tuple(
    map(parse, ["palette2", "prune50+palette4", "palette4", "palette6", "int8", "palette8", "fp16", "none"])
)
