"""Finding and reading YAML configs, strictly."""

import re
import textwrap
from pathlib import Path
from typing import Any

import yaml

from nystrom.core.errors import InputError, nearest
from nystrom.core.text import decode_text

MOST_BYTES = 2**20
MOST_VALUES = 100_000


def shipped_folder() -> Path:
    """Return the configs that came with the package: inside it in a wheel, at the top of a checkout."""
    package = Path(__file__).parents[2]
    return package / "configs" if (package / "configs").is_dir() else package.parents[1] / "configs"


def shipped_names() -> list[str]:
    folder = shipped_folder()
    return sorted(path.relative_to(folder).with_suffix("").as_posix() for path in folder.rglob("*.yaml"))


def find_config(name: str) -> Path:
    """Return the file of that name, or else the shipped config."""
    if Path(name).is_file():
        return Path(name)
    short = name.removeprefix("configs/").removesuffix(".yaml")
    if short not in shipped_names():
        raise InputError(f"There is no config file or shipped config {name!r}. {nearest(short, shipped_names())}")
    return shipped_folder() / f"{short}.yaml"


class _Loader(yaml.SafeLoader):
    """Refuses a duplicate key, which would otherwise replace the first in silence."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"duplicate key {key.value!r}", problem_mark=key.start_mark)
                seen.add(key.value)
        for key, value in node.value:
            if key.value in ("class_names", "data.class_names"):
                _keep_as_typed(value)
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        """Count the values as aliases would expand, before any are built."""
        pending, count = [node], 0
        while pending:
            part, count = pending.pop(), count + 1
            if count + len(pending) > MOST_VALUES:
                raise yaml.MarkedYAMLError(problem=f"its aliases expand to more than {MOST_VALUES:,} values")
            if isinstance(part, yaml.MappingNode):
                pending.extend(item for pair in part.value for item in pair)
            elif isinstance(part, yaml.SequenceNode):
                pending.extend(part.value)
        return super().construct_document(node)


def _keep_as_typed(names: yaml.Node) -> None:
    """Read a list's items, or a mapping's keys, as text. A class may be called no, null or 007."""
    if isinstance(names, yaml.MappingNode) and any(text.value for _, text in names.value):
        # Between braces a comma ends a description, and the rest of it would be a name without a colon.
        for name, text in names.value:
            if text.start_mark.index == name.end_mark.index:
                problem = f"{name.value!r} has no colon. If it is part of a description, put that in quotes"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=name.start_mark)
    if isinstance(names, yaml.CollectionNode):
        for name in (item[0] if isinstance(item, tuple) else item for item in names.value):
            if isinstance(name, yaml.ScalarNode):
                name.tag = "tag:yaml.org,2002:str"


def parse_class_names(text: str) -> Any:
    """Return the value of ``--data.class_names``, read as that key of a config is."""
    return parse_yaml("class_names: " + "\n" * ("\n" in text) + textwrap.indent(text, " "), "--data.class_names")[
        "class_names"
    ]


# YAML 1.1 reads 1e-4 as text, and a folder called 2024-01-01 as a date.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def parse_yaml(text: str, source: str) -> Any:
    """Return the data in ``text``; errors name ``source`` and the line."""
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or "it is not YAML, or is nested too deeply"
        raise InputError(f"Cannot read {where}: {problem}. Correct the YAML there.") from error


def read_config(name: str) -> dict[str, Any]:
    """Return the mapping in a file or a shipped config, in UTF-8, UTF-16 or Windows-1252."""
    path = find_config(name)
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than 1 MiB, too large for a config. Give data with --data.path.")
    config = parse_yaml(decode_text(path.read_bytes(), str(path), fix="Save the config as UTF-8."), str(path))
    if not isinstance(config, dict | None):
        raise InputError(f"{path} is not a mapping. A config has keys such as model, data and trainer.")
    return config or {}
