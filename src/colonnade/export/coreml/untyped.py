"""A way around a fault of coremltools, which fails on a classifier that has other named outputs too."""

from typing import Any

from coremltools.converters.mil.mil.passes.graph_pass import AbstractGraphPass
from coremltools.converters.mil.mil.passes.pass_registry import register_pass

PASS = "colonnade::forget_output_types"


@register_pass(namespace="colonnade")
class forget_output_types(AbstractGraphPass):
    """The last graph pass, which drops the list of the outputs that were asked for.

    It has been applied by then. A classifier adds an output, which would be looked up past the list's end.
    """

    def apply(self, program: Any) -> None:
        """Change the program in place."""
        program.functions["main"].output_types = None
