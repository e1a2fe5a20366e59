"""Running a grid of heads, a cell at a time, so that it can resume."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from nystrom.backbones import Backbone, Custom, default_backbone
from nystrom.core.errors import InputError
from nystrom.core.files import replacing
from nystrom.core.format1 import upgrade_comparison
from nystrom.core.messages import notice
from nystrom.core.spec import build
from nystrom.data.selections import POOLS
from nystrom.features import approximation_error
from nystrom.fitting.feed import Feed
from nystrom.heads import LinearHead
from nystrom.reports.comparison.files import write_report
from nystrom.reports.comparison.results import Record, Results
from nystrom.reports.model.subject import target_name
from nystrom.solvers.out_of_fold import OutOfFold
from nystrom.splitting.copies import number_groups
from nystrom.tracking.store import Run, Store
from nystrom.uncertainty.estimates import resampled
from nystrom.workflows.compare.grid import TABLE_HEADS, USUAL_HEADS, Cell, Grid
from nystrom.workflows.compare.peers import Peers
from nystrom.workflows.configs import Config, flatten, merge, stack
from nystrom.workflows.configs.checks import check_names
from nystrom.workflows.runner import FitRunner, prediction_microseconds
from nystrom.workflows.setup import Outcome, run_name

STATE = "state.json"
APPROXIMATED_ROWS = MAPPED_ROWS = 2000
#: The measures that a fit does not log itself, and their names in its run.
LOGGED = {"kernel_error": "kernel/error", "predict_microseconds": "predict/microseconds"}


def compare(config: Config, grid: Grid, output: Path, allow_import: Sequence[str] = ()) -> tuple[Results, str]:
    """Run the cells that ``output`` does not hold yet, write the report there, and return the results and run id."""
    if "class_path" in config["data"]:
        raise InputError("compare draws its own rows, which it cannot do from your data module. Give --data.path.")
    runner = FitRunner(config, allow_import)
    runner.data.encodes_all = True
    schema, identity = runner.data.dataset.schema, runner.data_identity(test=True)
    if grid.heads is USUAL_HEADS and schema.kind in ("table", "mixed"):
        grid = replace(grid, heads=[*TABLE_HEADS, *USUAL_HEADS])
    for cell in grid.cells(runner.config, runner.task):
        check_names(cell.config, allow_import)
    state = _read_state(output)
    runner.data.keep_copies_together(state["copies_together"])
    store = Store()
    earlier = store.find_run(state.get("run_id"))
    with earlier.reopen() if earlier else store.start_run(f"compare {run_name(runner.data)}") as parent:
        state["run_id"] = parent.id
        _write_state(output, state)
        base, notes = _with_frozen_backbone(runner, identity, output, parent)
        peers, records = Peers(runner, base), []
        cells = list(grid.cells(base, runner.task, peers.names))
        for number, cell in enumerate(cells, 1):
            key = _digest(identity, cell.config, cell.head, grid.approximation, grid.maps)
            if key not in state["cells"] or "error" in state["cells"][key]:
                state["cells"][key] = record = _run_cell(runner, grid, cell, parent, peers)
                _write_state(output, state)
                score = record.get("test", record.get("val"))
                said = record.get("error") or ("done" if score is None else f"{runner.metric} {score:.4f}")
                notice(f"[{number}/{len(cells)}] {_name(cell)}, seed {cell.seed}: {said}")
            records.append(state["cells"][key])
        if all("error" in record or record.get("peer") for record in records):
            raise InputError(records[0]["error"])
        flags = {(cell.head, cell.size): cell.flags for cell in cells}
        name = run_name(runner.data)
        results = Results(records, runner.metric, name, schema.classes, notes, runner.direction, flags)
        facts = {"Target": target_name(schema), "Data": name, "Run": parent.id}
        for file in write_report(results, output, grid.title, facts, grid.plots, grid.size_name):
            with replacing(parent.folder / file.name) as draft:
                shutil.copyfile(file, draft)
    return results, parent.id


def _digest(identity: str, config: Config, *more: object) -> str:
    """Return a key for a fit, which stays the same if the data moves."""
    settings = flatten(config)
    for key in ("data.path", "data.root"):
        settings.pop(key, None)
    return hashlib.sha256(json.dumps([identity, settings, more], sort_keys=True).encode()).hexdigest()[:16]


def _read_state(output: Path) -> dict[str, Any]:
    try:
        return upgrade_comparison(json.loads((output / STATE).read_text(encoding="utf-8")))
    except FileNotFoundError:
        return {"cells": {}, "copies_together": True}
    except ValueError as error:
        raise InputError(
            f"{output / STATE} is damaged. Delete it to start again, or choose another --output."
        ) from error


def _write_state(output: Path, state: dict[str, Any]) -> None:
    with replacing(output / STATE) as draft:
        draft.write_text(json.dumps(state), encoding="utf-8")


def _with_frozen_backbone(runner: FitRunner, identity: str, output: Path, parent: Run) -> tuple[Config, list[str]]:
    """Train the backbone once if it needs training, under a dense head, and return a config that has it frozen."""
    config = runner.config
    backbone = build(config["model"].get("backbone"), runner.allow_import) or default_backbone(
        runner.data.dataset.schema.inputs
    )
    # Within a table each fit tunes its own.
    if not isinstance(backbone, Backbone):
        backbone = Custom.of(backbone, runner.data.dataset.schema.dtype)
    if not backbone.trainable or runner.data.dataset.schema.blocks:
        return config, []
    training = stack(["head/dense"], config)
    checkpoint = output / f"backbone-{_digest(identity, training)}.ckpt"
    if not checkpoint.exists():
        notice("Training the backbone first.")
        with parent.store.start_run("backbone", parent) as run:
            best = runner.fit(training, run, saves=True).checkpoint
        with replacing(checkpoint) as draft:
            shutil.copyfile(str(best), draft)
    frozen = {"class_path": "nystrom.backbones.Trained", "init_args": {"checkpoint": str(checkpoint)}}
    labels = len(runner.data.selections["train"].index)
    note = f"The {type(backbone).__name__} backbone was first trained on {labels:,} labelled rows, then frozen."
    return merge(config, {"model.backbone": frozen, "data.augment": False}), [note]


def _name(cell: Cell) -> str:
    return (
        cell.head
        + (f" ({cell.size})" if cell.size is not None else "")
        + (f", {cell.shots} shots" if cell.shots else "")
    )


def _run_cell(runner: FitRunner, grid: Grid, cell: Cell, parent: Run, peers: Peers) -> Record:
    record: Record = {"head": cell.head, "size": cell.size, "shots": cell.shots, "seed": cell.seed}
    data, metric = runner.data_for(cell.config), runner.metric
    first_seed = cell.seed == runner.config["seed_everything"]
    # A grid of shots is an experiment. Otherwise folds are costly, and only another draw of shots has other rows.
    by_folds = data.needs_folds and not grid.shots
    folds = data.folds() if by_folds and (first_seed or cell.shots) else []
    try:
        with parent.store.start_run(f"{_name(cell)}, seed {cell.seed}", parent) as run:
            if cell.is_peer:
                scorer, seconds = peers.fit(cell.head, data)
                record |= {"peer": True, "unlabeled": False, "fit_seconds": seconds}
                fold_scorers = (peers.fit(cell.head, fold)[0] for fold in folds)
            else:
                outcome = runner.fit(cell.config, run, data=data)
                record |= _measure_head(outcome, grid, first_seed)
                scorer = partial(_outputs, outcome.feed)
                fold_scorers = (partial(_outputs, runner.fit(cell.config, data=fold).feed) for fold in folds)
            parts = [
                OutOfFold(fold.examples("test"), each("test"), "validation")
                for fold, each in zip(folds, fold_scorers, strict=True)
            ]
            if "val" in data.selections and not by_folds:
                parts = [OutOfFold(data.examples("val"), scorer("val"), "validation")]
            record |= _validation_record(metric, OutOfFold.pooled(parts)) if parts else {}
            scores = {f"{'cv' if by_folds else 'val'}/{metric}": record["val"]} if parts else {}
            if "test" in data.selections:
                test = data.examples("test")
                tested = runner.task.score(scorer("test"), test.require_targets(), test.dense_weights().cpu())
                scores |= tested.named("test")
                record |= {"test": tested.metrics[metric]} if metric in tested.metrics else {}
            run.log_metrics((0, scores | {name: record[key] for key, name in LOGGED.items() if key in record}))
    except InputError as error:
        return {**record, "error": str(error)}
    return record


def _outputs(feed: Feed, split: str) -> Tensor:
    outputs = feed.score(split).outputs
    assert outputs is not None
    return outputs


def _validation_record(metric: str, held_out: OutOfFold) -> Record:
    """Return the score and its bootstrap samples. In the data's order, every model and seed gets the same samples."""
    held_out = held_out.select(held_out.data.rows.argsort())
    rows, outputs, targets = held_out.data, held_out.outputs, held_out.data.require_targets()
    groups = None if rows.groups is None else number_groups(rows.groups)
    samples = resampled(rows.task, metric, outputs, targets, groups, rows.weights)
    score = rows.task.measure(metric, outputs, targets, rows.weights)
    return {"val": score, "resampled": samples, "val_rows": len(rows)}


def _measure_head(outcome: Outcome, grid: Grid, first_seed: bool) -> Record:
    feed = outcome.feed
    record = {
        "trained_parameters": outcome.metrics["head/trained_parameters"],
        "stored_numbers": outcome.metrics["head/stored_numbers"],
        "fit_seconds": outcome.metrics["fit/seconds"],
        "predict_microseconds": prediction_microseconds(feed),
        "unlabeled": outcome.provenance["config"]["model"]["use_unlabeled"]
        and bool(outcome.data.selections.keys() & POOLS),
        "kernel_error": _approximation(feed) if grid.approximation else None,
        "map": _map(feed) if grid.maps and first_seed else None,
    }
    return {key: value for key, value in record.items() if value is not None}


def _approximation(feed: Feed) -> float | None:
    head = feed.network.head
    if (
        not isinstance(head, LinearHead)
        or not hasattr(head.features, "kernel")
        or getattr(head.features, "adaptive", False)
    ):
        return None
    # A map that was fitted to the kernel matrix of some rows is better on those than on others.
    split = next(name for name in ("val", "test", "train") if name in feed.inputs)
    rows = feed.examples(split).at_most(APPROXIMATED_ROWS)
    return approximation_error(head.features, head.features.get_submodule("kernel"), rows.read(rows.rows))


def _map(feed: Feed) -> list[list[float]] | None:
    """Return rows of two features and a class, if the head has just two."""
    head = feed.network.head
    if not isinstance(head, LinearHead) or head.features.width != 2:
        return None
    rows = feed.examples("test" if "test" in feed.inputs else "train").at_most(MAPPED_ROWS)
    points = zip(rows.apply(head.features).tolist(), rows.strata.tolist(), strict=True)
    return [[*point, label] for point, label in points]
