"""A run's best checkpoint as an MLflow model, with all that is needed to serve it on another machine."""

import importlib.metadata
import platform
import re
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import yaml

import nystrom
from nystrom.core.checkpoints import BEST
from nystrom.core.files import replacing
from nystrom.data import Schema
from nystrom.tracking.store import Run

CODE, REQUIREMENTS, PYTHON_ENV, CONDA_ENV = "code", "requirements.txt", "python_env.yaml", "conda.yaml"


def log_model(run: Run, schema: Schema, configs: Path) -> None:
    """Describe the run's best checkpoint so that ``mlflow models serve`` can answer from it.

    No package index has this package, so the model holds a copy of it and of its shipped ``configs``.
    """
    best = run.folder / BEST
    _copy_package(best.parent / CODE / "nystrom", configs)
    model = run.store.mlflow.models.Model(artifact_path=best.parent.name, run_id=run.id, signature=_signature(schema))
    run.store.mlflow.pyfunc.add_to_model(
        model, "nystrom.training.serving", data=best.name, code=CODE, conda_env=CONDA_ENV, python_env=PYTHON_ENV
    )
    for name, text in {**_environment_files(), "MLmodel": model.to_yaml()}.items():
        with replacing(best.with_name(name)) as draft:
            draft.write_text(text, encoding="utf-8")


def _signature(schema: Schema) -> Any:
    """Return the names of the inputs, if they have any, the usual outputs, and what a request may ask for.

    MLflow would refuse or change cells that we read, such as a gap among whole numbers. So inputs are optional and of
    any type, and the model's own messages tell what is wrong.
    """
    from mlflow import types
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, Array

    inputs = None
    if (schema.columns and not schema.array_columns) or len(schema.blocks) > 1:
        inputs = types.Schema([types.ColSpec(AnyType(), name, required=False) for name in schema.used_names])
    if schema.classes:
        outputs = [types.ColSpec(AnyType(), "prediction"), types.ColSpec("double", "confidence")]
    else:
        outputs = [types.ColSpec(Array(types.DataType.double) if schema.n_targets > 1 else "double", "prediction")]
    switches = [types.ParamSpec(name, "boolean", False) for name in ("probabilities", "novelty", "contributions")]
    numbers = [types.ParamSpec("coverage", "double", 0.0), types.ParamSpec("quantiles", "double", [], (-1,))]
    return ModelSignature(inputs, types.Schema([*outputs]), types.ParamSchema(switches + numbers))


def _copy_package(target: Path, configs: Path) -> None:
    package = Path(nystrom.__file__).parent
    # MLflow imports the package from the model that it loads, so this may be that very copy.
    if package != target:
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(package, target, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(configs, target / "configs", dirs_exist_ok=True)


@cache
def _environment_files() -> dict[str, str]:
    python, requirements = platform.python_version(), _pinned_requirements()
    virtualenv = {"python": python, "build_dependencies": ["pip"], "dependencies": [f"-r {REQUIREMENTS}"]}
    conda = {"channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": requirements}]}
    return {
        REQUIREMENTS: "".join(f"{line}\n" for line in requirements),
        PYTHON_ENV: yaml.safe_dump(virtualenv),
        CONDA_ENV: yaml.safe_dump({"name": "mlflow-env", **conda}),
    }


def _pinned_requirements() -> list[str]:
    """Return the installed versions of our dependencies and of timm, without build labels such as ``+cpu``."""
    declared = [line for ours in importlib.metadata.distributions(name="nystrom") for line in ours.requires or ()]
    names = {re.split(r"[^\w.-]", line)[0] for line in declared if "extra ==" not in line}
    pins = []
    for name in sorted(names | {"timm"}):
        with suppress(importlib.metadata.PackageNotFoundError):
            pins.append(f"{name}=={importlib.metadata.version(name).partition('+')[0]}")
    return pins
