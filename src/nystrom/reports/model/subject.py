"""What a report is about: the target, the model, its run and the data."""

from collections.abc import Mapping
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any

from nystrom.core.messages import counted
from nystrom.data import Schema
from nystrom.data.reading.label_lookup import target_names
from nystrom.heads import Head, LinearHead
from nystrom.model.network import Network
from nystrom.tasks import Classification, MultiLabel

_HEADS = {
    "BoostedTreesHead": "boosted trees",
    "GrowingHead": "a learned kernel",
    "GaussianProcessHead": "a learned kernel",
    "Prototypes": "the nearest class mean",
}


def target_name(schema: Schema, form: str = "{}") -> str:
    """Return what the model predicts, with each name in this form. Folders and arrays have no name for it."""
    names = ", ".join(map(form.format, target_names(schema.target)))
    return names or ("the class" if schema.classes else "the target")


def facts(network: Network, about: Mapping[str, Any], data: str) -> dict[str, str]:
    """Return the lines under the title.

    Args:
        about: What a checkpoint says of its fit.
        data: The rows that the report is about, in words.
    """
    settings = about.get("config", {}).get("data", {})
    fitted_on = Path(settings["path"]).absolute().name if settings.get("path") else settings.get("name")
    lines = {
        "Target": f"{target_name(network.schema)}: {_task(network)}",
        "Data": data,
        "Model": describe_model(network, about),
        "Fitted on": fitted_on,
        "Run": about.get("run_id") or "not tracked",
        "Written": date.today().isoformat(),
    }
    return {name: text for name, text in lines.items() if text}


def describe_target(network: Network) -> str:
    return f"{target_name(network.schema)} ({_task(network)})"


def _task(network: Network) -> str:
    task = network.task
    if isinstance(task, MultiLabel):
        return f"any of {counted(task.n_outputs, 'label')}"
    if isinstance(task, Classification):
        return " or ".join(map(str, task.classes)) if task.n_outputs == 2 else f"one of {task.n_outputs:,} classes"
    return "a number" if task.n_outputs == 1 else f"{task.n_outputs} numbers"


def describe_model(network: Network, about: Mapping[str, Any]) -> str:
    """Return the heads that predict, their inputs and any encoders."""
    schema = network.schema
    head = " and ".join(dict.fromkeys(_predicting_heads(network.head)))
    head = head[:1].upper() + head[1:]
    if schema.image:
        inputs = "images"
    elif schema.is_text:
        inputs = "texts"
    else:
        inputs = counted(len(schema.used_inputs), "feature" if schema.kind == "features" else "column")
    backbones = _backbones(about.get("backbone"))
    return f"{head} on {inputs}" + (f", through {' and '.join(backbones)}" if backbones else "")


def _predicting_heads(head: Head) -> list[str]:
    """Return the innermost heads, since wrappers say little. A member that its blend has left out is empty."""
    inner = [part for part in head.modules() if isinstance(part, Head) and part is not head]
    filled = [part for part in inner if any(tensor.numel() for tensor in chain(part.parameters(), part.buffers()))]
    return [name for part in filled for name in _predicting_heads(part)] or [_in_words(head)]


def _in_words(head: Head) -> str:
    """Name a head for a reader who knows none of our classes. A user's own keeps its name."""
    if type(head) is not LinearHead:
        return _HEADS.get(type(head).__name__, type(head).__name__)
    return (
        f"a linear model of {name} features" if (name := type(head.features).__name__) != "Plain" else "a linear model"
    )


def _backbones(described: Any) -> list[str]:
    """Return the encoders in a backbone's description, each by its published name if it has one."""
    if not isinstance(described, dict) or "class_path" not in described:
        return []
    arguments = described.get("init_args", {})
    kind = described["class_path"].rpartition(".")[2]
    if kind in ("Identity", "ColumnWise"):
        return [name for part in arguments.values() for name in _backbones(part)]
    return [Path(arguments["name"]).name if arguments.get("name") else kind]
