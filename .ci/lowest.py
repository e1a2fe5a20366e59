"""Print, as pins for pip, the lowest versions of the data libraries that pyproject.toml allows."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

LIBRARIES = (
    "numpy",
    "openpyxl",
    "pandas",
    "pillow",
    "pyarrow",
    "scikit-learn",
    "scipy",
    "sqlalchemy",
    "timm",
    "xopen",
)
#: pandas 2 needs these, and an environment made for pandas 3 lacks them.
COMPANIONS = ("pytz", "tzdata")


def declared_floors() -> dict[str, str]:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = map(Requirement, project["dependencies"] + project["optional-dependencies"]["timm"])
    return {entry.name: bound.version for entry in requirements for bound in entry.specifier if bound.operator == ">="}


if __name__ == "__main__":
    floors = declared_floors()
    print(*(f"{name}=={floors[name]}" for name in LIBRARIES), *COMPANIONS)
