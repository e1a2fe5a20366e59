"""Objects as plain ``class_path`` and ``init_args`` data, and back."""

import importlib
import inspect
import os
from collections.abc import Sequence
from typing import Any, Self

from nystrom.core.errors import InputError, nearest

PUBLIC = ("kernels", "landmarks", "solvers", "features", "heads", "backbones", "training")


class Configurable:
    """Remembers its constructor's arguments, so that a model built in Python can be stored as plain data."""

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    #: The packages that were allowed when it was built, for the specifications that it builds later. This is no
    #: argument of the constructor, because those are stored, and a checkpoint must not allow its own imports.
    _allow_import: Sequence[str] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        object.__setattr__(instance, "_arguments", (args, kwargs))
        return instance


def arguments(instance: Configurable) -> dict[str, Any]:
    """Return the constructor's arguments as plain data. Defaults are spelt out, so they may change later."""
    constructor = type(instance).__init__
    args, kwargs = instance._arguments
    bound = inspect.signature(constructor).bind(instance, *args, **kwargs)
    bound.apply_defaults()
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {
        name: describe(value)
        for name, value in list(bound.arguments.items())[1:]
        if bound.signature.parameters[name].kind in named
    }


def describe(value: Any) -> Any:
    """Return ``value`` as the plain data from which ``build`` makes a blank copy."""
    if isinstance(value, Configurable):
        module = type(value).__module__
        if module.startswith("nystrom."):
            module = ".".join(module.split(".")[:2])
        return {"class_path": f"{module}.{type(value).__name__}", "init_args": arguments(value)}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def find_class(path: str, allow_import: Sequence[str] = ()) -> type:
    """Return the class at ``path``, importing nothing but our public packages and those in ``allow_import``."""
    module_name, _, name = str(path).rpartition(".")
    public = [f"nystrom.{package}" for package in PUBLIC]
    if module_name not in public and not any(f"{module_name}.".startswith(f"{prefix}.") for prefix in allow_import):
        package = module_name.partition(".")[0]
        if package in ("nystrom", ""):
            raise InputError(f"class_path {path!r} is not in a public package. {nearest(module_name, public)}")
        raise InputError(
            f"class_path {path!r} is outside nystrom, and importing it would run its code. "
            f"If you trust it, pass --allow_import {package} (in Python, allow_import=[{package!r}])."
        )
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise InputError(f"Cannot import {module_name!r} for class_path {path!r}. Install it first.") from error
    names = module.__all__ if module_name in public else dir(module)
    if name not in names or not isinstance(found := getattr(module, name), type):
        raise InputError(f"{module_name} has no class {name!r}. {nearest(name, names)}")
    return found


def check_arguments(cls: type, given: Any) -> None:
    """Refuse arguments that the constructor of ``cls`` does not have."""
    if not isinstance(given, dict):
        raise InputError(f"The arguments of {cls.__name__} are {given!r}. Give a mapping of names to values.")
    parameters = inspect.signature(cls.__init__).parameters  # type: ignore[misc]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    known = list(parameters)[1:]
    for name in given:
        if name not in known:
            raise InputError(f"{cls.__name__} has no setting {name!r}. {nearest(str(name), known)}")


def construct(cls: type, given: dict[str, Any], allow_import: Sequence[str] = ()) -> Any:
    """Call ``cls`` with arguments that may themselves be specifications."""
    check_arguments(cls, given)
    built = {name: build(value, allow_import) for name, value in given.items()}
    try:
        instance = cls(**built)
    except TypeError as error:
        raise InputError(f"Cannot build {cls.__name__}: {error}. Check its settings in the config.") from error
    if isinstance(instance, Configurable):
        instance._allow_import = tuple(allow_import)
    return instance


def build(spec: Any, allow_import: Sequence[str] = ()) -> Any:
    """Return the object that ``spec`` describes; other data comes back as it is."""
    if isinstance(spec, list):
        return [build(item, allow_import) for item in spec]
    if isinstance(spec, dict) and "class_path" in spec:
        return construct(find_class(spec["class_path"], allow_import), spec.get("init_args") or {}, allow_import)
    return spec
