"""Choosing the rows that a model's report is about, and adding the page to its run."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nystrom.core.checkpoints import KEY
from nystrom.core.errors import InputError
from nystrom.core.files import replacing
from nystrom.core.messages import counted, hushed, notice, reason, redact
from nystrom.data import Rows
from nystrom.model.network import Network
from nystrom.reports.model.findings import Findings
from nystrom.reports.model.rows import Predicted, Source
from nystrom.tracking.store import Store, store_exists, store_is_writable
from nystrom.training import DataModule
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config
from nystrom.workflows.scoring import Evaluation, Scoring, read_keeping_raw, was_trained_on
from nystrom.workflows.setup import run_name

#: The page among a run's artifacts.
REPORT = "report.html"


def report(
    config: Config, saved: LoadedCheckpoint, output: Path, *, named: bool, allow_import: Sequence[str] = ()
) -> bool:
    """Write the page about data that was ``named``, else the fit's test split, else the rows that it held out.

    Returns:
        Whether this is the rank that wrote it.
    """
    scoring = Scoring(config, saved, whole=named, allow_import=allow_import)
    findings = _of_named_data(scoring) if named else _of_own_data(scoring)
    if findings is None:
        return False
    findings.write(output)
    _add_to_run(output, saved, run_name(scoring.data) if named else None)
    return True


def findings_of(scored: Evaluation, saved: LoadedCheckpoint) -> Findings:
    """Return what a report says of rows that were just scored."""
    module, data, scores = scored.module, scored.module.data, scored.scores
    if scores is None or scores.positions is None or scores.outputs is None:
        raise InputError("No row was scored, so there is nothing to report. Leave out the trainer's limits.")
    network = module.network.cpu()
    selection = data.selections[scored.split].take(scores.positions)
    assert selection.targets is not None
    source = _source(data, selection.split, selection.rows(data.dataset))
    own = data if was_trained_on(saved, data) else _training_data(saved, network)
    held_out = scored.own_data and scored.split == "val"
    is_split = held_out or selection.split != "train"
    noun = {"test": "test row", "val": "validation row"}[scored.split] if is_split else "row"
    return Findings(
        network,
        module.headline,
        saved.content[KEY],
        f"{counted(len(source.rows), noun)} of {run_name(data)}",
        Predicted(
            source.rows.ids, selection.targets, scores.outputs.float(), source, selection.groups, selection.weights
        ),
        new=None if held_out or scored.fitted_on else source,
        training=_source(own, "train") if own and "train" in own.dataset.splits else None,
        held_out=held_out,
        fitted_on=scored.fitted_on,
    )


def _of_named_data(scoring: Scoring) -> Findings | None:
    module = scoring.module
    data = read_keeping_raw(scoring.data, module.network.schema, labels_optional=True)
    splits = data.dataset.splits
    # Under class names there is a "train" split even where no row has a label.
    labelled = [name for name, split in splits.items() if split.targets is not None and len(split.rows)]
    if labelled:
        return _scored(scoring, "val" if "val" in labelled and "test" not in labelled else "test")
    found_in = "unlabeled" if "unlabeled" in (data.in_memory or {}) else "train"
    source = _source(data, found_in, splits["unlabeled"].rows)
    about = f"The rows of {run_name(data)}, without labels"
    return Findings(module.network, module.headline, scoring.saved.content[KEY], about, None, new=source)


def _of_own_data(scoring: Scoring) -> Findings | None:
    module, saved = scoring.module, scoring.saved
    network, evidence = module.network, module.network.evidence
    own = _if_trained_on(saved, scoring.data, network) if "class_path" not in saved.config["data"] else None
    if own and "test" in own.selections:
        return _scored(scoring, "test")
    if not evidence.held_out.count:
        return _scored(scoring, "val")
    training = _source(own, "train") if own else None
    has_own_file = own is not None and "val" in own.dataset.splits
    source = _source(own, "val") if own and has_own_file else training
    return Findings(
        network,
        module.headline,
        saved.content[KEY],
        f"{counted(evidence.held_out.count, 'row')} of {run_name(scoring.data)}, each while the fit held it out",
        replace(Predicted.of_kept(evidence.held_out, source), groups=evidence.groups, weights=evidence.row_weights),
        training=training,
        held_out=True,
        from_training=not has_own_file,
    )


def _scored(scoring: Scoring, split: str) -> Findings | None:
    """Score a split. Every rank takes part, and only the first gets the findings."""
    scored = scoring.score(split)
    return findings_of(scored, scoring.saved) if scored.module.trainer.is_global_zero else None


def _source(data: DataModule, split: str, rows: Rows | None = None) -> Source:
    """Return a split of the data, or some ``rows`` of it."""
    return Source(data.dataset.splits[split].rows if rows is None else rows, (data.in_memory or {}).get(split))


def _training_data(saved: LoadedCheckpoint, network: Network) -> DataModule | None:
    """Return the data of the checkpoint's fit, if the report can show some of it."""
    has_much_to_show = network.schema.columns or network.schema.has_items
    if "class_path" in saved.config["data"] or not (has_much_to_show and network.evidence.suspects.count):
        return None
    with suppress(InputError):
        return _if_trained_on(saved, DataModule(**saved.config["data"]), network)
    return None


def _if_trained_on(saved: LoadedCheckpoint, data: DataModule, network: Network) -> DataModule | None:
    """Read and return the data, if it is still where and what it was in the checkpoint's fit."""
    with suppress(InputError), hushed():
        return data if was_trained_on(saved, read_keeping_raw(data, network.schema)) else None
    return None


def _add_to_run(page: Path, saved: LoadedCheckpoint, other_data: str | None) -> None:
    """Copy the page to the checkpoint's run. One about ``other_data`` does not replace the page that the run has."""
    if not (saved.run_id and store_exists() and store_is_writable()):
        return
    try:
        if (run := Store(reading=True).find_run(saved.run_id)) is None:
            return
        name = f"report_{other_data}.html" if other_data and run.fetch(REPORT) else REPORT
        with replacing(run.folder / name) as draft:
            shutil.copyfile(page, draft)
        run.publish()
    except Exception as error:
        # The page is written, and a store may fail in as many ways as it has backends.
        notice(f"The page could not be added to run {saved.run_id}: {redact(reason(error))}.")
