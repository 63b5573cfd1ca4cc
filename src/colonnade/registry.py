"""Components by kind and name. A constructor's annotated arguments are its config schema."""

import importlib
import inspect
import sys
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal, TypeVar

import pydantic

from colonnade.errors import ComponentError, ConfigError, quote, require_torch, suggest

Kind = Literal["feature_type", "encoder", "combiner", "decoder", "loss", "metric", "model_type", "learner"]
C = TypeVar("C", bound=type)

TORCH_KINDS = ("model_type", "encoder", "combiner", "decoder", "loss")  # Those that are torch modules.
ENTRY_POINT_GROUP = "colonnade.plugins"

# Importing the package registers the built-ins of that kind, through the decorators below.
BUILT_IN: dict[Kind, str] = {
    "feature_type": "colonnade.features.types",
    "encoder": "colonnade.learners.neural.encoders",
    "combiner": "colonnade.learners.neural.combiners",
    "decoder": "colonnade.learners.neural.decoders",
    "loss": "colonnade.learners.neural.losses",
    "metric": "colonnade.metrics.builtin",
    "model_type": "colonnade.learners.neural.network",
    "learner": "colonnade.learners.builtin",
}
# Built-ins that are imported only for a name that is otherwise unknown, as installed plugins are.
LAZY_BUILT_IN: dict[Kind, str] = {"model_type": "colonnade.learners.llm.network"}

# Constructor arguments that Colonnade supplies. They are never config keys.
SUPPLIED = frozenset({"feature", "features", "input_size", "input_sizes", "members", "layout", "config"})


@dataclass(frozen=True)
class Component:
    """A registered class, with what its constructor's signature says about its options.

    Args:
        kind: Which part of a model it is, such as "encoder" or "metric".
        name: What a config calls it.
        cls: The class itself.
        feature_types: The column types that it serves.
    """

    kind: Kind
    name: str
    cls: type[Any]
    feature_types: tuple[str, ...] = ()  # Empty: it serves every type.

    @property
    def built_in(self) -> bool:
        """Whether the class is Colonnade's own, and not a plugin's."""
        return self.cls.__module__.startswith("colonnade.")

    def serves(self, feature_type: str | None) -> bool:
        """Return whether it can be used for columns of this type. None stands for any type."""
        return feature_type is None or not self.feature_types or feature_type in self.feature_types

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The constructor's arguments. `**options` stands for those of the parent's constructor."""
        found: dict[str, inspect.Parameter] = {}
        for cls in self.cls.__mro__:
            init = vars(cls).get("__init__")
            if init is None:
                continue
            if cls.__module__ in ("builtins", "torch.nn.modules.module"):
                break
            try:
                hints = typing.get_type_hints(init, include_extras=True)
            except NameError as error:
                raise ComponentError(
                    f"The {self} has an annotation that can't be resolved: {error}. Import it at the top of "
                    "the module, outside `if TYPE_CHECKING`."
                ) from error
            inherited = bool(found)
            arguments = list(inspect.signature(init).parameters.values())[1:]
            for argument in arguments:
                named = argument.kind not in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL)
                if named and not (inherited and argument.name in SUPPLIED):
                    hint = hints.get(argument.name, argument.empty)
                    found.setdefault(argument.name, argument.replace(annotation=hint))
            if not any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
                break
        return found

    @cached_property
    def schema(self) -> type[pydantic.BaseModel]:
        """The pydantic model of the options."""
        fields: dict[str, Any] = {}
        for name, argument in self.parameters.items():
            if name in SUPPLIED:
                continue
            if argument.annotation is argument.empty:
                raise ComponentError(
                    f"The {self} has an argument {name!r} with no annotation. Its arguments are its "
                    f"config, so give it a type, as in `{name}: int`."
                )
            fields[name] = (
                argument.annotation,
                ... if argument.default is argument.empty else argument.default,
            )
        settings = pydantic.ConfigDict(extra="forbid", protected_namespaces=(), allow_inf_nan=False)
        try:
            return pydantic.create_model(self.cls.__name__, __config__=settings, **fields)
        except (pydantic.PydanticUserError, NameError) as error:
            raise ComponentError(
                f"The {self} has an argument that can't be a config key: {str(error).partition('. ')[0]}. "
                "Use numbers, text, booleans, lists, dicts or pydantic models."
            ) from error

    def build(self, options: Mapping[str, Any] | None = None, **supplied: Any) -> Any:
        """Return an instance of the class.

        Args:
            options: Its section of the config. The key `type` is ignored.
            **supplied: What Colonnade can supply, such as `feature`. Only the arguments that the constructor
                names are passed.
        """
        own = {key: value for key, value in (options or {}).items() if key != "type"}
        wanted = {key: value for key, value in supplied.items() if key in self.parameters}
        return self.cls(**wanted, **dict(self.schema.model_validate(own)))

    def __getstate__(self) -> dict[str, Any]:
        # The annotations go along resolved, since a class that travels as code leaves their names behind.
        state = {name: value for name, value in vars(self).items() if name != "schema"}
        return state | {"parameters": self.parameters}

    def __str__(self) -> str:
        return f"{self.kind.replace('_', ' ')} {quote(self.name)}"


_components: list[Component] = []


def _register(kind: Kind, name: str, feature_types: str | Sequence[str] = ()) -> Callable[[C], C]:
    if not isinstance(name, str) or not name:
        raise ComponentError(f'register_{kind} takes the name first, as in @register_{kind}("my_name").')
    types = (feature_types,) if isinstance(feature_types, str) else tuple(feature_types)

    def decorate(cls: C) -> C:
        new = Component(kind, name, cls, types)
        if not new.built_in:
            _load_built_ins(kind)
            _load_lazy_built_ins(kind)
            new.schema  # noqa: B018 - a constructor that can't be a schema fails where it is written
        for old in _components:
            if (old.kind, old.name) == (kind, name) and (not types or any(map(old.serves, types))):
                raise ComponentError(
                    f"The {new} is registered twice: by {old.cls.__module__}.{old.cls.__qualname__} and by "
                    f"{cls.__module__}.{cls.__qualname__}. Give one of them another name."
                )
        _components.append(new)
        return cls

    return decorate


def register_feature_type(name: str) -> Callable[[C], C]:
    """Register a `FeatureType` subclass as a column type.

    The constructor's annotated arguments become the keys of the feature's `preprocessing`.

    Args:
        name: What a config writes as the feature's `type`.

    Returns:
        A class decorator, which registers the class and returns it unchanged.
    """
    return _register("feature_type", name)


def register_encoder(name: str, feature_types: str | Sequence[str]) -> Callable[[C], C]:
    """Register a torch module that turns an input column into `[batch, width]`.

    Args:
        name: What a config writes as `encoder.type`. The constructor's annotated arguments become the other
            keys of that section.
        feature_types: The column type, or the types, that it can encode.

    Returns:
        A class decorator, which registers the class and returns it unchanged.

    Examples:
        >>> import torch, colonnade
        >>> @colonnade.register_encoder("waves", "number")
        ... class Waves(torch.nn.Module):
        ...     def __init__(self, count: int = 4):
        ...         super().__init__()
        ...         self.rates = torch.nn.Parameter(torch.randn(count))
        ...
        ...     def forward(self, x):
        ...         return (x.reshape(-1, 1) * self.rates).sin()
        >>> config = {
        ...     "input_features": [{"name": "x", "type": "number", "encoder": "waves"}],
        ...     "output_features": [{"name": "y", "type": "number"}],
        ... }
        >>> colonnade.Model(config).config["input_features"][0]["encoder"]
        {'type': 'waves', 'count': 4}
    """
    return _register("encoder", name, feature_types)


def register_combiner(name: str) -> Callable[[C], C]:
    """Register a torch module that turns the joined encodings into `[batch, width]`.

    Args:
        name: What a config writes as `combiner.type`. The constructor's annotated arguments become the other
            keys of that section.

    Returns:
        A class decorator, which registers the class and returns it unchanged.
    """
    return _register("combiner", name)


def register_decoder(name: str, feature_types: str | Sequence[str]) -> Callable[[C], C]:
    """Register a torch module that turns `[batch, input_size]` into an output's logits.

    Args:
        name: What a config writes as `decoder.type`. The constructor's annotated arguments become the other
            keys of that section.
        feature_types: The type, or the types, of the outputs that it can predict.

    Returns:
        A class decorator, which registers the class and returns it unchanged.
    """
    return _register("decoder", name, feature_types)


def register_loss(name: str, feature_types: str | Sequence[str]) -> Callable[[C], C]:
    """Register a torch module that turns logits and targets into one value per row.

    Args:
        name: What a config writes as `loss.type`. The constructor's annotated arguments become the other keys
            of that section.
        feature_types: The type, or the types, of the outputs that it can train.

    Returns:
        A class decorator, which registers the class and returns it unchanged.
    """
    return _register("loss", name, feature_types)


def register_metric(name: str, feature_types: str | Sequence[str]) -> Callable[[C], C]:
    """Register a `Metric` subclass, so that a config can ask for it.

    Args:
        name: What a config writes in an output's `metrics`, and the metric's key in the statistics.
        feature_types: The type, or the types, of the outputs that it can score.

    Returns:
        A class decorator, which registers the class and returns it unchanged.
    """
    return _register("metric", name, feature_types)


def register_model_type(name: str) -> Callable[[C], C]:
    """Register a `ModelType` subclass as a config's `model_type`.

    Args:
        name: What a config writes as `model_type`. The constructor's annotated arguments become top-level
            keys of the config.

    Returns:
        A class decorator, which registers the class and returns it unchanged.
    """
    return _register("model_type", name)


def register_learner(name: str) -> Callable[[C], C]:
    """Register a `Learner` subclass, so that a blend can use it.

    Args:
        name: What a config writes in `learners`. The constructor's annotated arguments become the other keys
            of that entry.

    Returns:
        A class decorator, which registers the class and returns it unchanged.
    """
    if name == "network":
        raise ComponentError("The learner 'network' is built in. Give yours another name.")
    return _register("learner", name)


@cache
def _load_entry_points() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except Exception as error:
            raise ComponentError(
                f"The installed plugin {entry.name!r} ({entry.value}) failed to load: {error}. "
                "Fix or uninstall it."
            ) from error


def _load_built_ins(kind: Kind) -> None:
    if BUILT_IN[kind] not in sys.modules and kind in (*TORCH_KINDS, "learner"):
        require_torch("Training, checking a config, or a torch component")
    importlib.import_module(BUILT_IN[kind])


def _load_lazy_built_ins(kind: Kind) -> None:
    if kind in LAZY_BUILT_IN:
        _load_built_ins(kind)  # So that the order is always the same.
        importlib.import_module(LAZY_BUILT_IN[kind])


def _known(kind: Kind, feature_type: str | None) -> list[Component]:
    _load_built_ins(kind)
    found = [entry for entry in _components if entry.kind == kind and entry.serves(feature_type)]
    if feature_type and (family := lookup("feature_type", feature_type).cls.family) != feature_type:
        names = {entry.name for entry in found}
        found += [entry for entry in _known(kind, family) if entry.name not in names]
    return found


def components(kind: Kind, feature_type: str | None = None) -> list[Component]:
    """Return every component of a kind, installed plugins included.

    With a `feature_type`, only those that serve that type or its family are returned.
    """
    _load_lazy_built_ins(kind)
    _load_entry_points()
    return _known(kind, feature_type)


def find(kind: Kind, name: object, feature_type: str | None = None) -> Component | None:
    """Return the component with this name, or None.

    Installed plugins are imported only if the name is otherwise unknown.
    """
    for listing in (_known, components):
        for entry in listing(kind, feature_type):
            if entry.name == name:
                return entry
    return None


def lookup(kind: Kind, name: object, feature_type: str | None = None, path: str = "") -> Component:
    """Return the component with this name, or raise an error with the config key `path` and the choices."""
    if entry := find(kind, name, feature_type):
        return entry
    scope = f" for {feature_type} features" if feature_type else ""
    choices = sorted({entry.name for entry in components(kind, feature_type)})
    raise ConfigError(
        f"{path + ': ' if path else ''}there is no {kind.replace('_', ' ')} {quote(name)}{scope}. "
        f"{suggest(name, choices)} Load a component of your own with --plugin, or import it first."
    )


def custom() -> list[Component]:
    """Return the components that are not built in, for a worker process to `adopt`."""
    return [entry for entry in _components if not entry.built_in]


def adopt(sent: Sequence[Component]) -> None:
    """Register another process's components, in the place of any that an earlier job left here."""
    names = {(entry.kind, entry.name) for entry in sent}
    _components[:] = [each for each in _components if each.built_in or (each.kind, each.name) not in names]
    _components.extend(sent)


@contextmanager
def temporary_registrations() -> Iterator[None]:
    """Forget, on leaving, the components that were registered inside."""
    _load_entry_points()
    before = list(_components)
    try:
        yield
    finally:
        _components[:] = [entry for entry in _components if entry.built_in or entry in before]
