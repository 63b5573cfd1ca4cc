import pytest

from colonnade.registry import BUILT_IN, components
from colonnade.testing import check_component


@pytest.mark.parametrize(
    "component",
    [each for kind in BUILT_IN for each in components(kind) if each.built_in],
    ids=lambda each: "-".join([each.kind, each.name, *each.feature_types]),
)
def test_every_built_in_passes_the_check(component):
    for feature_type in component.feature_types or [None]:
        assert check_component(component.name, kind=component.kind, feature_type=feature_type) is None
