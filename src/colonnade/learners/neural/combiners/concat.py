"""The plain combiner."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field
from torch import Tensor, nn

from colonnade.learners.neural.layers.dense import DenseStack
from colonnade.learners.neural.layers.steps import Reduce, Reduction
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


@register_combiner("sequence_concat")
class SequenceConcat(nn.Module):
    """The sequences side by side, step by step, with the other inputs' vectors repeated at each step."""

    reads_steps = True
    defaults: ClassVar[dict[str, Any]] = {"trainer": {"learning_rate": 6e-3}}

    def __init__(
        self,
        input_size: int,
        main_sequence_feature: Annotated[
            str | None, Field(description="The input that a tagger tags, where it names no source.")
        ] = None,
        reduce_output: Annotated[
            Reduction | Literal["none"] | None, Field(description="none: each output has its reduce_input.")
        ] = None,
    ) -> None:
        super().__init__()
        self.reduce = (
            None if reduce_output is None or reduce_output == "none" else Reduce(reduce_output, input_size)
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return x if self.reduce is None else self.reduce(x, mask)
