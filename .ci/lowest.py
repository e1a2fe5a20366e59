"""Print, as constraints for pip, the lowest version of each library that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

_FLOOR = re.compile(r"(?P<name>[\w.-]+)(\[.*\])?>=(?P<version>[\w.]+)")


def declared_floors() -> dict[str, str]:
    """Return the floors of all that users install. The developers' tools may be of any version."""
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = project["dependencies"]
    for extra, names in project["optional-dependencies"].items():
        if extra not in ("test", "dev", "all"):
            requirements += names
    floors = {}
    for requirement in requirements:
        if not (floor := _FLOOR.match(requirement)):
            raise SystemExit(f"{requirement} has no lowest version. Give it one in pyproject.toml.")
        floors[floor["name"]] = floor["version"]
    return floors


if __name__ == "__main__":
    for name, version in declared_floors().items():
        print(f"{name}=={version}")
