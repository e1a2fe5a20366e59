"""One process's share of a study: trials, one after another."""

import math
import multiprocessing
import statistics
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import optuna
from lightning import Trainer
from optuna.trial import TrialState

from nystrom.core.errors import InputError
from nystrom.core.format1 import upgrade_study
from nystrom.core.messages import hushed, notice, redact
from nystrom.core.spec import describe
from nystrom.heads import RobustHead
from nystrom.heads.defaults import default_head, table_head
from nystrom.tasks import Scores
from nystrom.tracking.processes import process_name
from nystrom.tracking.store import Run, Store
from nystrom.training.callbacks.scores import ScoreCallback, epochs_done
from nystrom.workflows.configs import Config, read_config, with_value
from nystrom.workflows.runner import FitRunner, prediction_microseconds
from nystrom.workflows.setup import Outcome, prepare
from nystrom.workflows.tune.space import CONFIG, Space
from nystrom.workflows.tune.storage import ERROR, PROCESS, RUN_ID, StudyStorage

COSTS = {"size": "head/stored_numbers", "time": "predict/microseconds"}


@dataclass(frozen=True)
class StudySpec:
    """All that a worker needs to join a study.

    Attributes:
        search: The content of a search file. Left out, the shipped one that suits the head.
        trials: The study's total, over all workers and resumes.
        against: A second objective to minimise.
    """

    config: Config
    search: dict[str, Any] | None
    study: str
    trials: int
    storage: str | None = None
    against: Literal["size", "time"] | None = None
    allow_import: Sequence[str] = ()


class Worker:
    """Runs trials until the study has its total."""

    def __init__(self, spec: StudySpec, device: int | None = None) -> None:
        self.runner = FitRunner(spec.config, spec.allow_import, device)
        if "val" not in self.runner.data.selections and not self.runner.data.folds(2):
            raise InputError(
                "With one label per class nothing can be held out to tune on. Use `nystrom fit`, or label more."
            )
        self.store = Store()
        self.storage = StudyStorage(spec.storage, spec.study, self.runner.direction, bool(spec.against), self.store)
        self.study = self.storage.study
        self.study.pruner = optuna.pruners.MedianPruner(n_startup_trials=4)
        self._lock = ExitStack()
        question = self.study.user_attrs.get("question")
        if question:
            question = upgrade_study(question)
            self._keep_stored_reading(spec, question, device)
            self.runner.data.use_encoding(question["encoding"])
            self.runner.data.keep_copies_together(question["copies_together"])
        by_folds = question["cross_validates"] if question else self.runner.data.needs_folds
        self.validates = "val" in self.runner.data.selections and not by_folds
        self.spec = self._with_defaults(replace(spec, config=self.runner.config), question)
        self.runner.config, self.space = self.spec.config, Space(self.spec.search or {})
        self.space.check(self.spec.config, spec.allow_import)

    def _keep_stored_reading(self, spec: StudySpec, question: dict[str, Any], device: int | None) -> None:
        """A study goes on with an earlier release's guesses: about the columns, and that counts are classes."""
        for config in (spec.config, with_value(spec.config, "data.task", "classification")):
            if self.runner.data_identity(test=False) == question["data"]:
                return
            with suppress(InputError), hushed():
                runner = FitRunner(config, spec.allow_import, device)
                runner.data.guess_by_shape()
                runner.data.use_encoding(question["encoding"])
                if runner.data_identity(test=False) == question["data"]:
                    self.runner = runner

    def _with_defaults(self, spec: StudySpec, question: dict[str, Any] | None) -> StudySpec:
        """Choose the head and the search where the user did not. A stored study keeps those that it started with."""
        config, shipped = spec.config, "search/default"
        if config["model"].get("head") is None:
            settings = prepare(config, allow_import=spec.allow_import)[0]
            settings.check_preset(self.runner.data)
            head, stored = settings.usual_head(self.runner.data), question["config"] if question else {}
            # A search that sets keys of a head without drawing one is written for adaptive Nyström.
            keys = [str(key) for key in spec.search or ()]
            sets_head = CONFIG not in keys and any(key.startswith("model.head") for key in keys)
            if sets_head or not isinstance(head, RobustHead) or (question and "model.head.head" not in stored):
                head = default_head()
            elif stored.get("model.head.head") == "nystrom.heads.EnsembleHead":
                head, shipped = table_head(), "search/table"
            else:
                shipped = "search/table_preset"
            # The trials change the head, which is then no preset's.
            config = with_value(with_value(config, "model.head", describe(head)), "model.preset", "balanced")
        return replace(spec, config=config, search=read_config(shipped) if spec.search is None else spec.search)

    def work(self, parent: Run) -> None:
        while (parent_process := multiprocessing.parent_process()) is None or parent_process.is_alive():
            # The lock is held from counting the trials until the next is drawn, so the total is exact
            # and no two workers draw with one seed.
            with self._lock:
                self._lock.enter_context(self.storage.exclusive())
                self.storage.fail_dead_trials()
                count = len(self.study.get_trials(deepcopy=False))
                if count >= self.spec.trials:
                    return
                seed = (self.runner.config["seed_everything"] * 100_003 + count) % 2**32
                self.study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=8, constant_liar=True)
                self.study.optimize(lambda trial: self._objective(trial, parent), n_trials=1, catch=(_Failed,))

    def _objective(self, trial: optuna.Trial, parent: Run) -> list[float]:
        trial.set_user_attr(PROCESS, process_name())
        earlier = [other for other in self.study.get_trials(deepcopy=False) if other.number < trial.number]
        # The default goes first, and again if it was killed.
        default = all(other.state == TrialState.FAIL and ERROR not in other.user_attrs for other in earlier)
        params = {} if default else self.space.draw(trial)
        self._lock.close()
        run = self.store.start_run(f"trial {trial.number}", parent)
        trial.set_user_attr(RUN_ID, run.id)
        ending, state = "KILLED", "killed"
        try:
            run.log_params({f"search.{key}": value for key, value in params.items()})
            values = self._score(trial, self.space.apply(self.runner.config, params), run)
            ending, state = "FINISHED", "complete"
        except optuna.TrialPruned:
            ending, state = "FINISHED", "pruned"
            notice(f"Trial {trial.number}: pruned")
            raise
        except Exception as error:
            ending, state, cause = (
                "FAILED",
                "failed",
                redact(" ".join(str(error).split()))[:500] or type(error).__name__,
            )
            trial.set_user_attr(ERROR, cause)
            notice(f"Trial {trial.number} failed: {cause}")
            raise _Failed from error
        finally:
            if state == "killed":
                self.study.tell(trial, state=TrialState.FAIL)
            run.tag({"trial.state": state})
            run.finish(ending)
        notice(f"Trial {trial.number}: {self.runner.metric} {', '.join(f'{value:.6g}' for value in values)}")
        return values

    def _score(self, trial: optuna.Trial, config: Config, run: Run) -> list[float]:
        pruner = _Pruner(trial, self.runner.metric, self.runner.direction, enabled=self.spec.against is None)
        if self.validates:
            outcome = self.runner.fit(config, run, callbacks=[pruner])
            score, metrics = outcome.metrics.get(f"val/{self.runner.metric}", math.nan), {}
        else:
            score, outcome = self._cross_validate(config, pruner)
            metrics = {f"cv/{self.runner.metric}": score, COSTS["size"]: outcome.metrics[COSTS["size"]]}
        if self.spec.against == "time":
            metrics[COSTS["time"]] = prediction_microseconds(outcome.feed)
        if not math.isfinite(score):
            raise InputError(f"The score is {score}. Narrow the search.")
        if metrics:
            run.log_metrics((0, metrics))
        return [score, {**outcome.metrics, **metrics}[COSTS[self.spec.against]]] if self.spec.against else [score]

    def _cross_validate(self, config: Config, pruner: "_Pruner") -> tuple[float, Outcome]:
        """Return the mean score of the folds in which it is defined, and the last fold's fit."""
        scores, counts = [], []
        for fold in self.runner.data_for(config).folds():
            outcome = self.runner.fit(config, data=fold)
            held = outcome.feed.score("test").metrics
            if self.runner.metric in held:
                scores.append(held[self.runner.metric])
                counts.append(held["samples"])
                pruner.report(len(scores), statistics.fmean(scores, counts))
        return statistics.fmean(scores, counts) if scores else math.nan, outcome


class _Failed(Exception):
    """A trial failed and has said why; the study goes on."""


class _Pruner(ScoreCallback):
    """Reports the best validation score so far. Optuna cannot prune with two objectives."""

    def __init__(self, trial: optuna.Trial, metric: str, direction: int, *, enabled: bool) -> None:
        self.trial, self.metric, self.direction, self.enabled = trial, metric, direction, enabled
        self._best = -direction * math.inf

    def report(self, step: int, score: float) -> None:
        if self.enabled:
            self.trial.report(score, step)
            if self.trial.should_prune():
                raise optuna.TrialPruned

    def on_scores(self, trainer: Trainer, module: Any, split: str, scores: Scores) -> None:
        if split != "val":
            return
        self._best = max(
            self._best, scores.metrics.get(self.metric, self._best), key=lambda each: self.direction * each
        )
        # A random start needs some epochs before it can be held against a closed form.
        started = module.network.head.solved and not module.network.backbone.trainable
        if started or epochs_done(trainer) >= 3:
            self.report(epochs_done(trainer), self._best)
