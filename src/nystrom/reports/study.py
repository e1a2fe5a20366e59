"""A study's history, the importance of its parameters, and its Pareto front, as Optuna draws them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import optuna
from matplotlib import pyplot
from optuna.trial import FrozenTrial
from optuna.visualization import matplotlib as plots

from nystrom.reports.pictures import save_figure


def draw_study(study: optuna.Study, score: str, cost: str | None, folder: Path) -> None:
    """Write history.png, importance.png and, with a second objective, front.png."""
    wanted: dict[str, Callable[[optuna.Study], Any]] = {
        "history.png": partial(plots.plot_optimization_history, target=_score if cost else None, target_name=score),
        "importance.png": partial(plots.plot_param_importances, target=partial(_loss, study), target_name=score),
    }
    if cost:
        wanted["front.png"] = partial(plots.plot_pareto_front, target_names=[score, cost])
    for name, plot in wanted.items():
        # Optuna changes the global style, and a search file's keys are names, never mathematics.
        with pyplot.rc_context({"text.parse_math": False, "figure.figsize": (8, 4.5), "savefig.bbox": "tight"}):
            figure = plot(study).figure
            save_figure(figure, folder / name)
            pyplot.close(figure)


def _score(trial: FrozenTrial) -> float:
    return trial.values[0]


def _loss(study: optuna.Study, trial: FrozenTrial) -> float:
    """Importances are measured around the lowest values of a target."""
    return -_score(trial) if study.directions[0] == optuna.study.StudyDirection.MAXIMIZE else _score(trial)
