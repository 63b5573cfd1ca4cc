import pytest
from features.types.media.tiny import tiny

from colonnade.learners.neural.layers.pretrained import Pretrained
from colonnade.registry import BUILT_IN, components
from colonnade.testing import check_component

# An LLM reads no table of numbers. tests/learners/llm checks the same things of it.
BUILT_INS = [each for kind in BUILT_IN for each in components(kind) if each.built_in and each.name != "llm"]
TINY_MODELS = {"text": "bert", "image": "vit"}  # For an encoder that isn't named after one.


def label(component):
    return "-".join([component.kind, component.name, *component.feature_types])


@pytest.mark.slow
@pytest.mark.parametrize(
    "component", [each for each in BUILT_INS if not issubclass(each.cls, Pretrained)], ids=label
)
def test_every_built_in_passes_the_check(component):
    for feature_type in component.feature_types or [None]:
        assert check_component(component.name, kind=component.kind, feature_type=feature_type) is None


@pytest.mark.slow
@pytest.mark.parametrize("trainable", [False, True], ids=["frozen", "trainable"])
@pytest.mark.parametrize(
    "component", [each for each in BUILT_INS if issubclass(each.cls, Pretrained)], ids=label
)
def test_every_pretrained_encoder_passes_the_check(component, trainable):
    [feature_type] = component.feature_types
    kind = TINY_MODELS[feature_type] if component.name == "auto_transformer" else component.name
    folder = tiny(kind, **({"max_source_positions": 1500} if kind == "whisper" else {}))
    options = {"pretrained_model_name_or_path": folder, "trainable": trainable}
    assert check_component(component.name, options, kind="encoder", feature_type=feature_type) is None
