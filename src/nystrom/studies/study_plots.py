"""A study's history, the importance of its parameters, and its Pareto front."""

from pathlib import Path

import numpy as np
import optuna
from matplotlib.figure import Figure
from optuna.trial import FrozenTrial, TrialState
from sklearn.ensemble import ExtraTreesRegressor

from nystrom.training.pictures import save_figure


def draw_study(study: optuna.Study, front: list[FrozenTrial], score: str, cost: str | None, folder: Path) -> None:
    """Write history.png, importance.png and, with a second objective, front.png."""
    trials = study.get_trials(states=[TrialState.COMPLETE])
    numbers, scores = [trial.number for trial in trials], [trial.values[0] for trial in trials]

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.scatter(numbers, scores, label="Complete trial")
    axes.step(numbers, np.maximum.accumulate(scores), where="post", color="black", label="Best so far")
    pruned = [trial for trial in study.get_trials(states=[TrialState.PRUNED]) if trial.value is not None]
    if pruned:
        axes.scatter(
            [trial.number for trial in pruned],
            [trial.value or 0 for trial in pruned],
            c="grey",
            marker="x",
            label="Pruned",
        )
    axes.set(xlabel="Trial", ylabel=score)
    axes.legend()
    save_figure(figure, folder / "history.png")

    importances = _importances([trial for trial in [*trials, *pruned] if trial.params])
    figure = Figure(figsize=(7, 1.2 + 0.35 * max(len(importances), 1)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(importances)), list(importances.values()))
    axes.set_yticks(range(len(importances)), list(importances), parse_math=False)
    axes.set(xlabel=f"Share of the variation in {score}" if importances else "Too few trials to tell")
    save_figure(figure, folder / "importance.png")

    if cost:
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.subplots()
        axes.scatter([trial.values[1] for trial in trials], scores, c="grey", label="Trial")
        points = [(trial.values[1], trial.values[0]) for trial in front]
        axes.plot(*zip(*points, strict=True), "o-", drawstyle="steps-post", label="Pareto front")
        for trial, point in zip(front, points, strict=True):
            axes.annotate(str(trial.number), point, xytext=(3, -11), textcoords="offset points")
        axes.set(xlabel=cost, ylabel=score, xscale="log")
        axes.legend()
        save_figure(figure, folder / "front.png")


def _importances(trials: list[FrozenTrial]) -> dict[str, float]:
    """Return a forest's impurity decrease for each key. Optuna's own default drops every conditional parameter."""
    if len(trials) < 3:
        return {}
    keys = sorted({key for trial in trials for key in trial.params})
    rows = [
        [
            trial.distributions[key].to_internal_repr(trial.params[key]) if key in trial.params else np.nan
            for key in keys
        ]
        for trial in trials
    ]
    # Ranks stand in for values, whatever their scale; a key that does not apply sorts last.
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in np.array(rows).T])
    forest = ExtraTreesRegressor(64, random_state=0).fit(ranks, [trial.values[0] for trial in trials])
    return dict(sorted(zip(keys, forest.feature_importances_.tolist(), strict=True), key=lambda item: item[1]))
