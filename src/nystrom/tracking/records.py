"""What a run records of a fit, besides its curves."""

import importlib.metadata
import json
import platform
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from nystrom import __version__
from nystrom.core.files import replacing
from nystrom.core.secrets import redact
from nystrom.core.slots import SlotModule, parts_of
from nystrom.heads import Head
from nystrom.inference import stored_numbers
from nystrom.model.network import Network
from nystrom.tracking.run import Run
from nystrom.training import DataModule
from nystrom.uncertainty.estimates import Estimate

#: Tags: the text at the top of a run's page, and the last one that we wrote there.
DESCRIPTION, SUMMARY = "mlflow.note.content", "nystrom.summary"
SHOWN_PARTS = 2


@cache
def library_versions() -> dict[str, str]:
    """Return the versions that decide a result, as parameters of a run."""
    libraries = {name: importlib.metadata.version(name) for name in ("torch", "lightning", "mlflow", "numpy", "numba")}
    versions = {"nystrom": __version__, "python": platform.python_version(), **libraries}
    return {f"version.{name}": version for name, version in versions.items()}


def head_sizes(head: Head) -> dict[str, float]:
    """Return the head's size as the first paper counts it, and as all the numbers that prediction needs."""
    # A W that is held is computed, and not trained.
    trained = [each for name, each in head.named_parameters() if each.requires_grad or not name.endswith("mixing")]
    return {
        "head/trained_parameters": sum(parameter.numel() for parameter in trained),
        "head/stored_numbers": stored_numbers(head),
    }


def log_config(run: Run, config: dict[str, Any]) -> None:
    """Add the file from which ``nystrom fit --config`` repeats the run."""
    with replacing(run.folder / "config.yaml") as draft:
        draft.write_text(redact(yaml.safe_dump(config, sort_keys=False, allow_unicode=True)), encoding="utf-8")


def log_summary(run: Run, network: Network, data: DataModule, estimate: Estimate | None) -> None:
    """Add what the UI shows first: the data set, the headline score, and what the head chose."""
    entities, source = run.store.mlflow.entities, data.path or data.name or ""
    profile = {"rows": {name: len(each.index) for name, each in data.selections.items()}}
    dataset = entities.Dataset(
        name=(Path(source).absolute().name or "data")[:250],
        digest=(data.signature() or "")[-16:],
        source_type="local",
        source=json.dumps({"uri": source}),
        profile=json.dumps(profile),
    )
    inputs = [entities.DatasetInput(dataset, [entities.InputTag("mlflow.data.context", "train")])]
    try:
        run.client.log_inputs(run.id, inputs)
    except run.store.mlflow.MlflowException:
        # MLflow looks a data set up and then inserts it. If another fit got in between, a second try finds its row.
        run.client.log_inputs(run.id, inputs)
    chosen = chosen_settings(network.head)
    run.log_metrics((0, chosen))
    lines = [estimate.describe(network.task)] if estimate else []
    lines += [", ".join(f"{name.removeprefix('chosen/')} {value:.4g}" for name, value in chosen.items())]
    # A user's own description of a resumed run stays.
    if run.tags.get(DESCRIPTION) == run.tags.get(SUMMARY):
        run.tag(dict.fromkeys((DESCRIPTION, SUMMARY), "\n\n".join(lines)))


def chosen_settings(head: Head) -> dict[str, float]:
    """Return the bandwidths and penalties of a head's first few parts; those of a name's second part end in ".2"."""
    chosen, seen = {}, Counter[str]()
    for part in parts_of(head, SlotModule):
        for name, value in part.chosen_settings().items():
            seen[name] += 1
            if seen[name] <= SHOWN_PARTS:
                chosen[f"chosen/{name}" + (f".{seen[name]}" if seen[name] > 1 else "")] = value
    return chosen
