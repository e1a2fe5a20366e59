"""One process's share of a study: trials, one after another."""

import logging
import math
import multiprocessing
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

import optuna
from lightning import Callback, Trainer
from optuna.trial import TrialState

from nystrom.core.errors import InputError
from nystrom.core.secrets import redact
from nystrom.studies.bench import Bench, prediction_microseconds
from nystrom.studies.ledger import ERROR, PROCESS, RUN_ID, Ledger
from nystrom.studies.space import Space
from nystrom.training.config import Config
from nystrom.training.store import Run, Store, process_name

log = logging.getLogger("nystrom")

COSTS = {"size": "head/stored_numbers", "time": "predict/microseconds"}


@dataclass(frozen=True)
class Plan:
    """All that a worker needs to join a study.

    Attributes:
        search: The content of a search file.
        trials: The study's total, over all workers and resumes.
        against: A second objective to minimise.
    """

    config: Config
    search: dict[str, Any]
    study: str
    trials: int
    storage: str | None = None
    against: Literal["size", "time"] | None = None
    allow_import: Sequence[str] = ()


class Worker:
    """Runs trials until the study has its total."""

    def __init__(self, plan: Plan, device: int | None = None) -> None:
        self.plan, self.space = plan, Space(plan.search)
        self.space.check(plan.config, plan.allow_import)
        self.bench = Bench(plan.config, plan.allow_import, device)
        self.validates = "val" in self.bench.data.selections
        if not self.validates and not self.bench.data.folds(2):
            raise InputError(
                "With one label a class nothing can be held out to tune on. Use `nystrom fit`, or label more."
            )
        self.store = Store()
        self.ledger = Ledger(plan.storage, plan.study, bool(plan.against), self.store)
        self.study = self.ledger.study
        self.study.pruner = optuna.pruners.MedianPruner(n_startup_trials=4)
        self._turn = ExitStack()

    def work(self, parent: Run) -> None:
        while (boss := multiprocessing.parent_process()) is None or boss.is_alive():
            # The lock is held from counting the trials until the next is drawn, so the total is exact
            # and no two workers draw with one seed.
            with self._turn:
                self._turn.enter_context(self.ledger.exclusive())
                self.ledger.bury_dead()
                count = len(self.study.get_trials(deepcopy=False))
                if count >= self.plan.trials:
                    return
                seed = (self.bench.config["seed_everything"] * 100_003 + count) % 2**32
                self.study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=8, constant_liar=True)
                self.study.optimize(lambda trial: self._objective(trial, parent), n_trials=1, catch=(_Failed,))

    def _objective(self, trial: optuna.Trial, parent: Run) -> list[float]:
        trial.set_user_attr(PROCESS, process_name())
        earlier = [other for other in self.study.get_trials(deepcopy=False) if other.number < trial.number]
        # The default goes first, and again if it was killed.
        default = all(other.state == TrialState.FAIL and ERROR not in other.user_attrs for other in earlier)
        params = {} if default else self.space.draw(trial)
        self._turn.close()
        run = self.store.start_run(f"trial {trial.number}", parent)
        trial.set_user_attr(RUN_ID, run.id)
        ending, state = "KILLED", "killed"
        try:
            run.log_params({f"search.{key}": value for key, value in params.items()})
            values = self._score(trial, self.space.apply(self.bench.config, params), run)
            ending, state = "FINISHED", "complete"
        except optuna.TrialPruned:
            ending, state = "FINISHED", "pruned"
            log.info("Trial %d: pruned", trial.number)
            raise
        except Exception as error:
            ending, state, cause = (
                "FAILED",
                "failed",
                redact(" ".join(str(error).split()))[:500] or type(error).__name__,
            )
            trial.set_user_attr(ERROR, cause)
            log.info("Trial %d failed: %s", trial.number, cause)
            raise _Failed from error
        finally:
            if state == "killed":
                self.study.tell(trial, state=TrialState.FAIL)
            run.tag({"trial.state": state})
            run.finish(ending)
        log.info("Trial %d: %s %s", trial.number, self.bench.metric, ", ".join(f"{value:.6g}" for value in values))
        return values

    def _score(self, trial: optuna.Trial, config: Config, run: Run) -> list[float]:
        pruner = _Pruner(trial, f"val/{self.bench.metric}", enabled=self.plan.against is None)
        if self.validates:
            outcome = self.bench.fit(config, run, callbacks=[pruner])
            score, metrics = outcome.metrics[pruner.metric], {}
        else:
            score, last = self.bench.cross_validate(config, pruner.report)
            assert last is not None
            outcome, metrics = last, {f"cv/{self.bench.metric}": score, COSTS["size"]: last.metrics[COSTS["size"]]}
        if self.plan.against == "time":
            metrics[COSTS["time"]] = prediction_microseconds(outcome.module)
        if not math.isfinite(score):
            raise InputError(f"The score is {score}. Narrow the search.")
        if metrics:
            run.log_metrics((0, metrics))
        return [score, {**outcome.metrics, **metrics}[COSTS[self.plan.against]]] if self.plan.against else [score]


class _Failed(Exception):
    """A trial failed and has said why; the study goes on."""


class _Pruner(Callback):
    """Reports the best validation score so far. Optuna cannot prune with two objectives."""

    def __init__(self, trial: optuna.Trial, metric: str, *, enabled: bool) -> None:
        self.trial, self.metric, self.enabled, self._best = trial, metric, enabled, -math.inf

    def report(self, step: int, score: float) -> None:
        if self.enabled:
            self.trial.report(score, step)
            if self.trial.should_prune():
                raise optuna.TrialPruned

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        self.on_validation_end(trainer, module)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self._best = max(self._best, module.results.get(self.metric, -math.inf))
        step = trainer.current_epoch + bool(trainer.global_step)
        # A random start needs some epochs before it can be held against a closed form.
        started = module.network.head.solved and not module.network.backbone.trainable
        if self.metric in module.results and (started or step >= 3):
            self.report(step, self._best)
