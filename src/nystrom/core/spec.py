"""Objects as plain ``class_path`` and ``init_args`` data, and back."""

import importlib
import inspect
import os
from argparse import ArgumentError
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from torch import nn

from nystrom.core.errors import InputError, nearest

PUBLIC = [
    f"nystrom.{package}"
    for package in ("kernels", "landmarks", "solvers", "features", "heads", "backbones", "training")
]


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
    if hasattr(value, "_built_from"):
        return value._built_from
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {describe(key): describe(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def find_class(path: str, allow_import: Sequence[str] = ()) -> type:
    """Return the class at ``path``, importing nothing but our public packages and those in ``allow_import``."""
    module_name, _, name = str(path).rpartition(".")
    if module_name not in PUBLIC and not any(f"{module_name}.".startswith(f"{prefix}.") for prefix in allow_import):
        package = module_name.partition(".")[0]
        if package in ("nystrom", ""):
            raise InputError(f"class_path {path!r} is not in a public package. {nearest(module_name, PUBLIC)}")
        raise InputError(
            f"class_path {path!r} is outside nystrom, and importing it would run its code. "
            f"If you trust it, pass --allow_import {package} (in Python, allow_import=[{package!r}])."
        )
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise InputError(f"Cannot import {module_name!r} for class_path {path!r}. Install it first.") from error
    names = module.__all__ if module_name in PUBLIC else dir(module)
    if name not in names or not isinstance(found := getattr(module, name), type):
        if module_name == "__main__":
            raise InputError(
                f"The class {name} was defined in the script that made this model, and the running script lacks it. "
                f"Define or import {name} here first, or give a backbone as in load(path, backbone={name}())."
            )
        raise InputError(f"{module_name} has no class {name!r}. {nearest(name, names)}")
    return found


def check_arguments(cls: type, given: Any, owner: str | None = None) -> None:
    """Refuse arguments that the constructor of ``cls`` does not have. Errors call it ``owner``, or by its name."""
    owner = owner or cls.__name__
    if not isinstance(given, dict):
        raise InputError(f"The arguments of {owner} are {given!r}. Give a mapping of names to values.")
    parameters = inspect.signature(cls.__init__).parameters  # type: ignore[misc]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    known = list(parameters)[1:]
    for name in given:
        if name not in known:
            raise InputError(f"{owner} has no setting {name!r}. {nearest(str(name), known)}")


def construct(cls: type, given: dict[str, Any], allow_import: Sequence[str] = ()) -> Any:
    """Call ``cls`` with arguments that may themselves be specifications."""
    check_arguments(cls, given)
    built = {name: build(value, allow_import) for name, value in given.items()}
    if not (issubclass(cls, Configurable) or cls.__module__.startswith("nystrom.")):
        built = _as_annotated(cls, built, allow_import)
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
        given = {**(spec.get("init_args") or {}), **spec.get("dict_kwargs", {})}
        instance = construct(find_class(spec["class_path"], allow_import), given, allow_import)
        if isinstance(instance, nn.Module) and not isinstance(instance, Configurable):
            instance._built_from = spec  # type: ignore[assignment]
        return instance
    return spec


def _as_annotated(cls: type, given: dict[str, Any], allow_import: Sequence[str]) -> dict[str, Any]:
    """Turn plain data into the paths, tuples, enums and callables that a user's constructor asks for."""
    from jsonargparse import ArgumentParser

    with guarded_parsing(allow_import, f"Check the settings of {cls.__name__} in the config."):
        parser = ArgumentParser(exit_on_error=False)
        named = parser.add_class_arguments(cls, fail_untyped=False, instantiate=False)
        typed = {name: value for name, value in given.items() if name in named}
        parsed = parser.instantiate(parser.parse_object(typed, defaults=False))
    return given | {name: parsed[name] for name in typed}


@contextmanager
def guarded_parsing(allow_import: Sequence[str], advice: str) -> Iterator[None]:
    """Let jsonargparse import only what ``find_class`` may, and end its failures in one line."""
    from unittest.mock import patch

    from jsonargparse import set_parsing_settings

    # Its settings are global, and no public call restores them for the caller's own parsers.
    with patch.dict("jsonargparse._common.parsing_settings"):
        set_parsing_settings(import_path_denylist=["*"], import_path_allowlist=[*PUBLIC, *allow_import])
        try:
            yield
        except ArgumentError as error:
            # Only the text says which path was denied.
            if denied := str(error).partition("Importing '")[2].partition("'")[0]:
                find_class(denied)
            raise InputError(f"{_root_cause(error)}. {advice}") from error


def _root_cause(error: BaseException) -> str:
    """Return the first cause of a parser's error, after the key that each TypeError on the way to it names."""
    keys = []
    while error.__cause__:
        if isinstance(error, TypeError):
            keys.append(str(error).splitlines()[0])
        error = error.__cause__
    return " ".join([*keys, *str(error).split()]).rstrip(".")
