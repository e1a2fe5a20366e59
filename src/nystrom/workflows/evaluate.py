"""``test`` and ``validate``: scoring a checkpoint, and recording that."""

from collections.abc import Sequence
from contextlib import ExitStack

from nystrom.core.errors import InputError
from nystrom.core.messages import notice
from nystrom.reports.run import draw_confusion
from nystrom.tracking.records import log_scores, takes_scores
from nystrom.tracking.store import Store, store_is_writable
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config
from nystrom.workflows.report import REPORT, findings_of
from nystrom.workflows.scoring import Evaluation, Scoring
from nystrom.workflows.setup import Outcome, run_name


def evaluate(
    config: Config, saved: LoadedCheckpoint, split: str, *, whole: bool, allow_import: Sequence[str] = ()
) -> Outcome:
    """Score a checkpoint on a split, and add the result to its run or to one nested under it."""
    scored = Scoring(config, saved, whole=whole, allow_import=allow_import).score(split)
    module, data, metrics = scored.module, scored.module.data, _metrics(scored)
    if not module.trainer.is_global_zero:
        return Outcome(module.feed, data, metrics, saved.run_id, saved.path, main=False)
    if not store_is_writable():
        notice("This folder is read-only, so the scores are not recorded.")
        return Outcome(module.feed, data, metrics, saved.run_id, saved.path)
    store, report = Store(), None
    fitted = store.find_run(saved.run_id)
    with ExitStack() as endings:
        if fitted and takes_scores(fitted, saved.path, split, metrics, own_data=scored.own_data):
            run = fitted
        else:
            command = "test" if split == "test" else "validate"
            run = endings.enter_context(store.start_run(f"{command} {run_name(data)}", fitted))
            notice(f"These scores are recorded apart from the fit's own, as run {run.id}.")
        log_scores(run, split, metrics, saved.content.get("epoch", 0) + 1)
        run.tag({f"{split}.data": data.path or data.name, f"{split}.checkpoint": saved.path.name})
        if scored.scores:
            draw_confusion(run.folder, split, scored.scores, module.network.task)
        run.publish()
        if scored.scores and split == "test":
            try:
                findings_of(scored, saved).write(run.folder / REPORT)
                report = run.folder / REPORT
            except InputError as error:
                notice(f"The scores stand, but there is no report: {error}")
            run.publish()
    return Outcome(module.feed, data, metrics, (fitted or run).id, saved.path, report=report)


def _metrics(scored: Evaluation) -> dict[str, float]:
    if scored.scores is None:
        return {}
    recalls = scored.scores.recalls(scored.module.network.classes) if scored.split == "test" else {}
    return scored.scores.named(scored.split) | {f"test/recall/{name}": share for name, share in recalls.items()}
