from collections.abc import Callable
from contextlib import nullcontext
from typing import Annotated, Literal

import pytest
from config.samples import ACCEPTED, FULL, small, typos
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from colonnade import registry
from colonnade.config.catalog import catalog
from colonnade.config.load import resolve
from colonnade.config.schema import config_schema
from colonnade.config.search.section import resolve_search
from colonnade.errors import ComponentError, ConfigError


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(config_schema())


@pytest.fixture
def scope():
    with registry.temporary_registrations():
        yield


class Band(BaseModel, extra="forbid"):
    low: float = 0.0


class Waves:
    """Sines of
    a number.

    More on that.
    """

    def __init__(
        self,
        input_size: int,
        count: Annotated[int, Field(ge=1, le=9, description="How many.")],
        shape: Literal["sine", "saw"] = "sine",
        bands: list[Band] | None = None,
        hook: Callable[[], None] | None = None,
    ):
        self.given = input_size, count, shape, bands


@pytest.mark.slow
def test_the_schema_is_a_valid_schema(validator):
    assert not list(Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors(validator.schema))


@pytest.mark.parametrize("config", ACCEPTED)
def test_it_accepts_what_we_accept_and_what_we_render(validator, config):
    for form in (config, resolve(config).to_dict()):
        assert [error.message for error in validator.iter_errors(form)] == []


def test_it_rejects_a_typo_in_any_key(validator):
    assert [trail for trail, config in typos(FULL) if validator.is_valid(config)] == []


@pytest.mark.parametrize(
    "config",
    [
        small({"type": "numbr"}),
        small({"encoder": "onehot"}),
        small({"encoder": {"type": "passthrough", "dropout": 0.1}}),
        small(output={"type": "date"}),
        small(output={"top_k": 2}),
        small(output={"metrics": ["r2"]}),
        small(combiner={"type": "concat", "dropout": 1.5}),
        small(trainer={"epochs": 0}),
        small(trainer={"optimizer": {"type": "sgd", "betas": [0.9, 0.9]}}),
        small(trainer={"learning_rate_scheduler": {"decai": "linear"}}),
        small(preprocessing={"split": "randon"}),
        small(backend="dask"),
    ],
)
def test_it_rejects_the_values_that_we_reject(validator, config):
    assert not validator.is_valid(config)
    with pytest.raises(ConfigError):
        resolve(config)


def test_an_llms_defaults_may_name_its_own_decoders(validator):
    defaults = {"defaults": {"text": {"decoder": {"type": "text_parser"}}}}
    llm = {"model_type": "llm", "base_model": "a/b", "output_features": [{"name": "y", "type": "text"}]}
    assert validator.is_valid(llm | defaults) and not validator.is_valid(small() | defaults)


def test_a_plugin_is_in_the_schema(validator, scope):
    registry.register_encoder("waves/2", "number")(Waves)
    with_plugin = Draft202012Validator(config_schema())
    good = small({"encoder": {"type": "waves/2", "count": 3, "bands": [{"low": 1}]}})
    assert with_plugin.is_valid(good) and not validator.is_valid(good)
    for options in ({"count": 10}, {"cuont": 3}, {"bands": [{"lo": 1}]}, {"input_size": 1}):
        assert not with_plugin.is_valid(small({"encoder": {"type": "waves/2"} | options}))


def test_a_plugin_is_in_the_catalog(scope):
    registry.register_encoder("waves", "number")(Waves)
    [entry] = [each for each in catalog() if each["name"] == "waves"]
    assert (entry["feature_types"], entry["description"]) == (["number"], "Sines of a number.")
    assert [tuple(each.values()) for each in entry["options"][:3]] == [
        ("count", "integer >= 1 and <= 9", True, None, "How many."),
        ("shape", "sine | saw", False, "sine", ""),
        ("bands", "list of {low} | null", False, None, ""),
    ]


def test_a_constructor_is_its_schema(scope):
    registry.register_encoder("waves", "number")(Waves)
    section = (
        resolve(small({"encoder": {"type": "waves", "count": 2, "bands": [{}]}})).input_features[0].encoder
    )
    built = registry.lookup("encoder", "waves", "number").build(section, input_size=5, members=3)
    assert built.given == (5, 2, "sine", [Band()])
    with pytest.raises(ConfigError, match=r"input_features\[0\]\.encoder\.count: this key is required"):
        resolve(small({"encoder": "waves"}))


def test_registrations_that_are_refused(scope):
    class Unannotated:
        def __init__(self, size=1): ...

    class Unresolved:
        def __init__(self, size: "Nowhere" = 1): ...  # noqa: F821

    class Unusable:
        def __init__(self, other: Waves | None = None): ...

    with pytest.raises(ComponentError, match="registered twice"):
        registry.register_encoder("dense", "number")(Waves)
    with pytest.raises(ComponentError, match="takes the name first"):
        registry.register_combiner(Waves)
    for cls, words in (
        (Unannotated, "'size' with no annotation"),
        (Unresolved, "Nowhere"),
        (Unusable, "Waves"),
    ):
        with pytest.raises(ComponentError, match=f"combiner 'mine'.*{words}"):
            registry.register_combiner("mine")(cls)


def test_temporary_registrations_are_forgotten():
    with registry.temporary_registrations():
        registry.register_combiner("waves")(Waves)
        assert registry.find("combiner", "waves")
    assert not registry.find("combiner", "waves") and registry.find("combiner", "concat")


RATE = {"space": "loguniform", "lower": 0.001, "upper": 0.1}


@pytest.mark.parametrize(
    ("section", "is_valid"),
    [
        ({"parameters": {"trainer.learning_rate": RATE}, "goal": "minimize", "search_alg": "random"}, True),
        ({"executor": {"num_samples": 3, "scheduler": {"type": "asha", "reduction_factor": 2}}}, True),
        ({"paramters": {}}, False),
        ({"goal": "least"}, False),
        ({"parameters": {"trainer.learning_rate": RATE | {"space": "log"}}}, False),
        ({"parameters": {"trainer.learning_rate": RATE | {"q": 2}}}, False),
        ({"executor": {"num_samples": 0}}, False),
        ({"executor": {"scheduler": {"type": "fifo", "reduction_factor": 2}}}, False),
        ({"search_alg": {"type": "annealing"}}, False),
    ],
)
def test_it_judges_a_search_as_we_do(validator, section, is_valid):
    config = small(hyperopt=section)
    assert validator.is_valid(config) == is_valid
    with nullcontext() if is_valid else pytest.raises(ConfigError):
        resolve_search(config)
