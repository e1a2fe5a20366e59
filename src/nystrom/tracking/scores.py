"""Where the scores of ``test`` and ``validate`` go: they never replace other scores of a run's model."""

import filecmp
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nystrom.core.checkpoints import BEST
from nystrom.tracking.run import SAVES, SPLITS, Run

#: Scoring the same rows again differs by rounding alone.
TOLERANCE = 1e-4


def takes_scores(run: Run, checkpoint: Path, split: str, metrics: Mapping[str, float], *, own_data: bool) -> bool:
    """Whether these may stand as the run's scores on ``split``.

    They must be of its best model, and either repeat what it has or fill a gap that its own data cannot fill.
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
