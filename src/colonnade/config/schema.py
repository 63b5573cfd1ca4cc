"""The config as a JSON Schema, for editors. Checks that span several keys are left to `resolve`."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from colonnade.config.catalog import json_schema, summary
from colonnade.config.components import MACHINERY
from colonnade.config.config import DEFAULT_PRESET, NETWORK, PRESETS
from colonnade.config.features import TYPE_KEYS, InputConfig, LossWeights, OutputConfig
from colonnade.config.files import NAME_KEYS, OPTIONAL_NAME_KEYS
from colonnade.config.ludwig.stand_ins import BACKEND_KEYS, BACKENDS
from colonnade.config.preprocessing import Preprocessing, Split
from colonnade.config.protocols import own_sections
from colonnade.config.resolve import DEFAULT_MODEL_TYPE, KEYS
from colonnade.config.search.executors import PRUNERS, RAY_KEYS, SAMPLERS, SCHEDULERS, Algorithm, Executor
from colonnade.config.search.spaces import SPACES, Numbers
from colonnade.config.trainer import OPTIMIZERS, Rate, TrainerConfig
from colonnade.registry import Component, Kind, components

Schema = dict[str, Any]

NULL: Schema = {"type": "null"}
NAME: Schema = {"type": ["string", "number", "boolean", "null"]}  # An editor reads `2024` as a number.


def config_schema() -> Schema:
    """Return the schema of a config, with the components that are registered now."""
    return _Builder().build()


def _section(properties: Mapping[str, Any], machinery: bool = True) -> Schema:
    """Return the schema of a section. Machinery keys go by pattern, so that an editor doesn't offer them."""
    section = {"type": ["object", "null"], "properties": dict(properties), "additionalProperties": False}
    return section | ({"patternProperties": {f"^({'|'.join(sorted(MACHINERY))})$": {}}} if machinery else {})


def _when(key: str, value: Schema, then: Schema) -> Schema:
    return {"if": {"type": "object", "required": [key], "properties": {key: value}}, "then": then}


def _unless(key: str, then: Schema) -> Schema:
    return {"if": {"type": "object", "not": {"required": [key]}}, "then": then}


def _typed(sections: Mapping[str, Schema], any_case: bool = False) -> Schema:
    """A section whose `type` picks its keys, or that name alone."""
    spellings: dict[str, Schema] = {name: {"const": name} for name in sections}
    names: Schema = {"enum": list(sections)}
    if any_case:
        for name in sections:
            letters = "".join(f"[{re.escape(letter + letter.upper())}]" for letter in name)
            spellings[name] = {"type": "string", "pattern": f"^{letters}$"}
        names = {"anyOf": [names, *spellings.values()]}
    return {
        "type": ["object", "string", "null"],
        "properties": {"type": names},
        "allOf": [
            {"if": {"type": "string"}, "then": names},
            *(_when("type", spellings[name], section) for name, section in sections.items()),
            # The default type depends on other sections.
            _unless("type", {"anyOf": list(sections.values()) or [False]}),
        ],
    }


class _Builder:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self.references: dict[object, Schema] = {}
        self.models = 0

    def define(self, key: object, label: str, schema: Schema) -> Schema:
        name = re.sub(r"[^A-Za-z0-9_.]", "_", label)
        while name in self.definitions:
            name += "_"
        self.definitions[name] = schema
        return self.references.setdefault(key, {"$ref": f"#/$defs/{name}"})

    def fields(self, model: type[BaseModel]) -> dict[str, Schema]:
        self.models += 1
        prefix = f"{self.models}."  # Two plugins may each have a class of one name.
        schema = json_schema(model, prefix)
        self.definitions |= {prefix + name: each for name, each in schema.get("$defs", {}).items()}
        return schema["properties"]

    def named(self, model: type[BaseModel]) -> dict[str, Schema]:
        """The fields of a section that names columns."""
        fields = self.fields(model)
        for key in fields.keys() & (NAME_KEYS | OPTIONAL_NAME_KEYS):
            fields[key] = NAME | {own: text for own, text in fields[key].items() if own == "description"}
        return fields

    def options(self, component: Component) -> Schema:
        if component in self.references:
            return self.references[component]
        fields = self.fields(component.schema)
        if component.kind == "model_type":
            fields |= {key: {} for key in KEYS}
        elif component.kind != "feature_type":
            fields["type"] = {"description": summary(component)}
        if component.kind == "loss":
            fields |= self.fields(LossWeights)
        return self.define(component, f"{component.kind}.{component.name}", _section(fields))

    def choice(self, kind: Kind, feature_type: str | None = None) -> Schema:
        if (kind, feature_type) in self.references:
            return self.references[kind, feature_type]
        sections = {each.name: self.options(each) for each in components(kind, feature_type)}
        return self.define((kind, feature_type), f"{feature_type or 'any'}_{kind}", _typed(sections))

    def parts(self, kind: Component, inputs: bool, outputs: bool) -> dict[str, Schema]:
        wanted: list[Kind] = ["encoder"] if inputs else []
        wanted += ["decoder", "loss"] if outputs else []
        return {"preprocessing": self.options(kind)} | {part: self.choice(part, kind.name) for part in wanted}

    def features(self, output: bool) -> Schema:
        fields, cases = self.named(OutputConfig if output else InputConfig), []
        kinds = [each for each in components("feature_type") if not output or each.cls.output_defaults]
        for kind in kinds:
            own = self.parts(kind, not output, output)
            if output:
                own["metrics"] = {"type": ["array", "null"], "items": self.choice("metric", kind.name)}
                own |= {key: NULL for key in TYPE_KEYS if key not in kind.cls.output_defaults}
            cases.append(_when("type", {"const": kind.name}, {"properties": own}))
            fields |= {key: {} for key in own if key not in TYPE_KEYS}
        fields |= {"type": {"enum": [kind.name for kind in kinds]}, "active": {"type": "boolean"}}
        if output:
            fields["dependencies"] |= {"type": ["array", "null"], "items": NAME}
        entry = _section(fields) | {"type": "object", "required": ["name", "type"], "allOf": cases}
        return {"type": "array", "minItems": 1, "items": entry}

    def trainer(self, section: type[BaseModel] = TrainerConfig) -> Schema:
        fields, rate = self.named(section), self.fields(Rate)
        optimizers = {name: _section(self.fields(model) | rate, False) for name, model in OPTIMIZERS.items()}
        fields["optimizer"] = _typed(optimizers, any_case=True)
        short_forms: dict[str, list[Schema]] = {
            "gradient_accumulation_steps": [{"const": "auto"}],
            "gradient_clipping": [NULL, {"type": "number", "exclusiveMinimum": 0}],
            "learning_rate_scheduler": [NULL],
        }
        return _section(fields | {key: {"anyOf": [fields[key], *own]} for key, own in short_forms.items()})

    def preprocessing(self, section: type[BaseModel] = Preprocessing) -> Schema:
        split = self.named(Split)
        return _section(self.fields(section) | {"split": {"anyOf": [_section(split, False), split["type"]]}})

    def search(self) -> Schema:
        """Return the schema of the `hyperopt` section."""
        values = self.fields(Numbers) | {
            key: {"type": "array", "minItems": 1} for key in ("categories", "values")
        }
        cases = [
            _when(
                "space", {"const": name}, _section({key: values[key] for key in keys} | {"space": {}}, False)
            )
            for name, keys in SPACES.items()
        ]
        space = {"type": "object", "required": ["space"], "properties": {"space": {"enum": list(SPACES)}}}
        schedulers = {
            name: _section(self.fields(SCHEDULERS[kind]) | {"type": {}}, False)
            for name, kind in PRUNERS.items()
        }
        executor: Schema = self.fields(Executor) | {key: {} for key in RAY_KEYS}
        executor["scheduler"] = _typed(schedulers)
        algorithm = _section(self.fields(Algorithm) | {"type": {}}, False)
        fields = {
            "parameters": {"type": ["object", "null"], "additionalProperties": space | {"allOf": cases}},
            "goal": {"enum": ["minimize", "maximize", None]},
            "metric": {"type": ["string", "null"]},
            "output_feature": NAME,
            "split": {"enum": ["validation", None]},
            "search_alg": _typed(dict.fromkeys(SAMPLERS, algorithm)),
            "executor": {"anyOf": [_section(executor, False), executor["type"]]},
        }
        return _section(fields, False)

    def own_sections(self, models: Mapping[str, Any]) -> Schema:
        """Return the schema for a model type whose features and trainer have keys of their own."""
        inputs = _section(self.named(models["input_features"])) | {"required": ["name"]}
        cases = [
            _when("type", {"const": kind}, {"properties": {"decoder": {"anyOf": forms}}})
            for kind, model in models["decoders"].items()
            for forms in [[_section(self.fields(model)), {"type": "string"}]]
        ]
        fields: Schema = {key: {} for key in OutputConfig.model_fields}
        fields["type"] = {"enum": list(models["decoders"])}
        outputs = _section(fields) | {"required": ["name", "type"], "allOf": cases}
        return {
            "properties": {
                "input_features": {"type": ["array", "null"], "items": inputs},
                "output_features": {"type": "array", "minItems": 1, "items": outputs},
                "trainer": self.trainer(models["trainer"]),
                "preprocessing": self.preprocessing(models["preprocessing"]),
            }
        }

    def build(self) -> Schema:
        model_types = {each.name: self.options(each) for each in components("model_type")}
        apart = {
            each.name: self.own_sections(own.schemas)
            for each in components("model_type")
            if (own := own_sections(each.name))
        }
        defaults = {
            kind.name: _section(self.parts(kind, True, bool(kind.cls.output_defaults)), False)
            for kind in components("feature_type")
        }
        usual = {
            "input_features": self.features(output=False),
            "output_features": self.features(output=True),
            "trainer": self.trainer(),
            "preprocessing": self.preprocessing(),
            "defaults": _section(defaults, False),
        }
        learner = {"anyOf": [_typed({NETWORK: _section({"type": {}}, False)}), self.choice("learner")]}
        backends = {"enum": list(BACKENDS)}
        backend = _section({key: {} for key in BACKEND_KEYS} | {"type": backends}, False)
        return {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": "Colonnade config",
            "type": "object",
            "required": ["output_features"],
            "properties": {
                "model_type": {"enum": list(model_types), "default": DEFAULT_MODEL_TYPE},
                **{key: {} for key in usual},
                "preset": {"enum": [*PRESETS, None], "default": DEFAULT_PRESET},
                "learners": {"anyOf": [learner, {"type": "array", "minItems": 1, "items": learner}]},
                "combiner": self.choice("combiner"),
                "hyperopt": self.search(),
                "backend": {"anyOf": [backend, backends]},
            },
            "allOf": [
                *(_when("model_type", {"const": name}, own) for name, own in model_types.items()),
                _unless("model_type", model_types[DEFAULT_MODEL_TYPE]),
                *(_when("model_type", {"const": name}, own) for name, own in apart.items()),
                {
                    "if": {"required": ["model_type"], "properties": {"model_type": {"enum": list(apart)}}},
                    "else": {"required": ["input_features"], "properties": usual},
                },
            ],
            "$defs": self.definitions,
        }
