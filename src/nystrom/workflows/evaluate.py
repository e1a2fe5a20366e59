"""Scoring a checkpoint."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack

from nystrom.core.checkpoints import KEY
from nystrom.core.signals import interruptible
from nystrom.reports.run import draw_confusion
from nystrom.tracking.scores import log_scores, takes_scores
from nystrom.tracking.store import Store, store_is_writable
from nystrom.training.callbacks.scores import LatestScores
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config
from nystrom.workflows.configs.checks import refuse_changes
from nystrom.workflows.setup import Outcome, data_path, prepare, run_name
from nystrom.workflows.trainers import make_trainer

log = logging.getLogger("nystrom")


def evaluate(
    config: Config, saved: LoadedCheckpoint, split: str, *, whole: bool, allow_import: Sequence[str] = ()
) -> Outcome:
    """Score a checkpoint on "val" or "test", and add the result to its run or to one nested under it.

    Args:
        whole: The data was named for this purpose, so if it has no splits, score all of it.
    """
    if whole:
        config = {**config, "data": {**config["data"], "shots": None, "rest_unlabeled": False}}
    module, data, resolved = prepare(config, saved, allow_import)
    data.read(module.network.schema)
    about = saved.content[KEY]
    same_path = data_path(data) in (about.get("data_path"), saved.config["data"].get("path"))
    trained_on = data.signature() == about["data_signature"] if "data_signature" in about else same_path
    if trained_on and split == "val" and "val" not in data.dataset.splits:
        # Another draw would validate on training rows.
        splitting = ["seed_everything", "data.seed", "data.val_fraction", "data.split_by", "data.time"]
        refuse_changes(saved.config, resolved, splitting)
    scores_all = whole and data.dataset.splits.keys() <= {"train", "unlabeled"} and not (trained_on and split == "val")
    if scores_all:
        data.score_all(split)
        if trained_on:
            log.info("These are the rows that the model was fitted on, so the scores flatter it.")
    data.rows(split)
    latest = LatestScores()
    with interruptible():
        trainer = make_trainer(config["trainer"], [latest], allow_import)
        (trainer.test if split == "test" else trainer.validate)(module, datamodule=data, verbose=False)
    metrics = latest.scores[split].named(split) if latest.scores else {}
    if not trainer.is_global_zero:
        return Outcome(module, metrics, saved.run_id, saved.path, main=False)
    if not store_is_writable():
        log.info("This folder is read-only, so the scores are not recorded.")
        return Outcome(module, metrics, saved.run_id, saved.path)
    store = Store()
    fitted = store.find_run(saved.run_id)
    with ExitStack() as endings:
        if fitted and takes_scores(fitted, saved.path, split, metrics, own_data=trained_on and not scores_all):
            run = fitted
        else:
            command = "test" if split == "test" else "validate"
            run = endings.enter_context(store.start_run(f"{command} {run_name(data)}", fitted))
            log.info("These scores are recorded apart from the fit's own, as run %s.", run.id)
        log_scores(run, split, metrics, saved.content.get("epoch", 0) + 1)
        run.tag({f"{split}.data": data.path or data.name, f"{split}.checkpoint": saved.path.name})
        if latest.scores:
            draw_confusion(run.folder, split, latest.scores[split], module.network.task)
        run.publish()
    return Outcome(module, metrics, (fitted or run).id, saved.path)
