"""The plain combiner."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from colonnade.nn.dense import DenseStack
from colonnade.registry import register_combiner


@register_combiner("concat")
class Concat(DenseStack):
    """The encodings side by side, then optional dense layers. With none, the model is linear."""

    defaults: ClassVar[dict[str, Any]] = {"trainer": {"learning_rate": 3e-3}}

    def __init__(
        self,
        input_size: int,
        members: int,
        flatten_inputs: Annotated[bool, Field(description="Encodings are flat already.")] = False,
        **stack: Any,
    ) -> None:
        super().__init__(input_size, members, **stack)
