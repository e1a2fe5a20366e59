"""What a run records of a fit besides its curves, and of later scoring."""

import filecmp
import importlib.metadata
import json
import math
import platform
from collections import Counter
from collections.abc import Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from nystrom import __version__
from nystrom.core.checkpoints import BEST
from nystrom.core.files import replacing
from nystrom.core.messages import redact
from nystrom.core.slots import SlotModule, parts_of
from nystrom.heads import Head
from nystrom.inference import stored_numbers
from nystrom.tracking.store import SAVES, SPLITS, Run

#: Tags: the text at the top of a run's page, and the last one that we wrote there.
DESCRIPTION, SUMMARY = "mlflow.note.content", "nystrom.summary"
#: An ensemble may have hundreds of parts, whose settings would bury the scores.
SHOWN_PARTS = 2
#: Scoring the same rows again differs by rounding alone.
TOLERANCE = 1e-4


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


def log_dataset(run: Run, source: str, signature: str | None, rows: Mapping[str, int]) -> None:
    """Add the data set: its path or name, a hash of its content, and the number of rows in each split."""
    entities = run.store.mlflow.entities
    dataset = entities.Dataset(
        name=(Path(source).absolute().name or "data")[:250],
        digest=(signature or "")[-16:],
        source_type="local",
        source=json.dumps({"uri": source}),
        profile=json.dumps({"rows": dict(rows)}),
    )
    inputs = [entities.DatasetInput(dataset, [entities.InputTag("mlflow.data.context", "train")])]
    try:
        run.client.log_inputs(run.id, inputs)
    except run.store.mlflow.MlflowException:
        # MLflow looks a data set up and then inserts it. If another fit got in between, a second try finds its row.
        run.client.log_inputs(run.id, inputs)


def log_summary(run: Run, head: Head, headline: str | None) -> None:
    """Add what the UI shows first: a sentence with the headline score, and what the head chose."""
    chosen = chosen_settings(head)
    run.log_metrics((0, chosen))
    lines = [headline] if headline else []
    lines += [", ".join(f"{name.removeprefix('chosen/')} {value:.4g}" for name, value in chosen.items())]
    # A user's own description of a resumed run stays.
    if run.tags.get(DESCRIPTION) == run.tags.get(SUMMARY):
        run.tag(dict.fromkeys((DESCRIPTION, SUMMARY), "\n\n".join(lines)))


def chosen_settings(head: Head) -> dict[str, float]:
    """Return the bandwidths and penalties of a head's first few parts; those of a name's second part end in ".2"."""
    chosen, seen = {}, Counter[str]()
    for part in parts_of(head, SlotModule):
        # A member that its blend has left out is empty.
        is_filled = any(tensor.numel() for tensor in chain(part.parameters(), part.buffers()))
        for name, value in part.chosen_settings().items() if is_filled else ():
            seen[name] += 1
            if seen[name] <= SHOWN_PARTS:
                chosen[f"chosen/{name}" + (f".{seen[name]}" if seen[name] > 1 else "")] = value
    return chosen


def takes_scores(run: Run, checkpoint: Path, split: str, metrics: Mapping[str, float], *, own_data: bool) -> bool:
    """Whether these may stand as the run's scores on ``split``.

    They never replace other scores: they must be of its best model, and either repeat what it has
    or fill a gap that its own data cannot fill.
    """
    if not _is_best(run, checkpoint):
        return False
    fitted_at = float(run.tags.get(SAVES, 0)) * 1000
    if any(entry.timestamp >= fitted_at for entry in _history(run, split)):
        shared = metrics.keys() & run.metrics.keys()
        return all(_same(metrics[name], run.metrics[name]) for name in shared)
    return own_data or split not in run.tags.get(SPLITS, "").split()


def log_scores(run: Run, split: str, metrics: Mapping[str, float], step: int) -> None:
    """Log the scores at ``step``, or later: MLflow shows a metric's value at its highest step."""
    run.log_metrics((max([step, *(entry.step for entry in _history(run, split))]), metrics))


def _is_best(run: Run, checkpoint: Path) -> bool:
    best = run.folder / BEST
    return checkpoint == best or (run.fetch(BEST) is not None and filecmp.cmp(best, checkpoint, shallow=False))


def _history(run: Run, split: str) -> list[Any]:
    return run.client.get_metric_history(run.id, f"{split}/samples")


def _same(score: float, earlier: float) -> bool:
    undefined = math.isnan(score) and math.isnan(earlier)
    return undefined or math.isclose(score, earlier, rel_tol=TOLERANCE, abs_tol=1e-6)
