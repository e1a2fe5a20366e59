"""Choosing the rows that a model's report is about."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nystrom.core.errors import InputError
from nystrom.core.messages import hushed
from nystrom.data import Rows
from nystrom.data.tables.table import Table
from nystrom.model.network import Network
from nystrom.reports.model.findings import Findings, Predicted
from nystrom.training import DataModule
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config
from nystrom.workflows.scoring import FLATTERING, Evaluation, score_checkpoint, was_trained_on
from nystrom.workflows.setup import prepare, run_name


def report(
    config: Config, saved: LoadedCheckpoint, output: Path, *, named: bool, allow_import: Sequence[str] = ()
) -> bool:
    """Write the page about data that was ``named``, else the fit's test split, else the rows that it held out.

    Returns:
        Whether this is the rank that wrote it.
    """
    module, data, _ = prepare(config, saved, allow_import)
    network, held = module.network, module.network.evidence.held_out
    if named and not _has_labels(data, network):
        Findings(network, module.headline, None, "", new=data.read_unseen(network.schema)).write(output, _title(data))
        return True
    own = None if named else _own_data(saved, network)
    has_test = named or (own is not None and "test" in own.selections)
    if has_test or not held.count:
        scored = score_checkpoint(config, saved, "test" if has_test else "val", whole=named, allow_import=allow_import)
        if main := scored.module.trainer.is_global_zero:
            write_report_of(scored, saved, output)
        return main
    source = own.dataset.splits.get("val", own.dataset.splits["train"]).rows if own else None
    about = f"Scored on {held.count:,} labelled rows, each while the fit held it out."
    findings = Findings(
        network,
        module.headline,
        Predicted(held.ids, held.targets, held.values, source, network.evidence.groups),
        about,
        _train(own),
    )
    findings.write(output, _title(data))
    return True


def write_report_of(scored: Evaluation, saved: LoadedCheckpoint, output: Path) -> None:
    """Write the page about rows that were just scored."""
    module, data, scores = scored.module, scored.module.data, scored.scores
    if scores is None or scores.positions is None or scores.outputs is None:
        raise InputError("No row was scored, so there is nothing to report. Leave out the trainer's limits.")
    network, selection = module.network.cpu(), data.selections[scored.split].take(scores.positions)
    rows = selection.rows(data.dataset)
    assert selection.targets is not None
    about = f"Scored on {len(rows):,} {'test' if scored.split == 'test' else 'validation'} rows of {run_name(data)}."
    trained_on = was_trained_on(saved, data)
    about += f" {FLATTERING}" * (trained_on and not scored.own_data)
    own = data if trained_on or not network.schema.has_items else _own_data(saved, network)
    predicted = Predicted(rows.ids, selection.targets, scores.outputs.float(), rows, selection.groups)
    new = None if trained_on and scored.split == "val" else _with_table(data, rows, network)
    Findings(network, module.headline, predicted, about, _train(own), new).write(output, _title(data))


def _has_labels(data: DataModule, network: Network) -> bool:
    with hushed():
        splits = data.read_dataset(network.schema, labels_optional=True).splits
    return any(split.targets is not None for split in splits.values())


def _with_table(data: DataModule, rows: Rows, network: Network) -> tuple[Rows, Table | None]:
    """Return a table's rows whether or not they have labels. Only its cells tell a gap from an unseen category."""
    with hushed():
        return data.read_unseen(network.schema) if network.schema.columns else (rows, None)


def _own_data(saved: LoadedCheckpoint, network: Network) -> DataModule | None:
    """Return the data of the checkpoint's fit, if it is still where it was."""
    if "class_path" in saved.config["data"]:
        return None
    with suppress(InputError), hushed():
        data = DataModule(**saved.config["data"]).read(network.schema)
        return data if was_trained_on(saved, data) else None
    return None


def _train(data: DataModule | None) -> Rows | None:
    return data.dataset.splits["train"].rows if data and "train" in data.dataset.splits else None


def _title(data: DataModule) -> str:
    return f"Report on {run_name(data)}"
