"""From users' own loaders to a data set. Inputs stay as they are, and class indices stay the model's outputs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from nystrom.core.errors import InputError, check_choice
from nystrom.core.loaders import each_batch, is_indexed, split_batch
from nystrom.core.memory import check_memory
from nystrom.core.messages import listed, warn
from nystrom.core.process_group import ProcessGroup
from nystrom.data.dataset import Dataset, Split
from nystrom.data.formats.frames import as_array
from nystrom.data.formats.raw import RawArray
from nystrom.data.schema import Schema
from nystrom.data.targets.labels import Labels
from nystrom.data.targets.objectives import check_targets
from nystrom.data.targets.tasks import TASKS
from nystrom.tasks.tweedie import Objective

#: A class index above both this and the number of rows is a measurement or an id.
MAX_CLASS_INDEX = 30_000


def encode_batch_targets(targets: Tensor, schema: Schema) -> Tensor:
    """Return a batch's targets as a ``Split`` holds them: class indices (n,), or float32 (n, c)."""
    columns = targets.reshape(len(targets), -1)
    width = len(schema.classes) if schema.task == "multilabel" else schema.n_targets
    if columns.shape[1] != width:
        raise InputError(f"The targets have shape {tuple(targets.shape)}, but this {schema.task} takes {width} a row.")
    if schema.task == "regression":
        if not columns.isfinite().all():
            raise InputError("A regression target is NaN or infinite. Correct it, or remove its row.")
        return columns.float()
    count = 2 if schema.task == "multilabel" else len(schema.classes)
    indices = columns.long()
    if (wrong := (indices != columns) | (indices < 0) | (indices >= count)).any():
        raise InputError(
            f"A target is {columns[wrong][0].item()}, but {schema.task} takes whole numbers from 0 to {count - 1}. "
            "Number the classes from 0, or give float targets for regression."
        )
    return 2.0 * indices - 1 if schema.task == "multilabel" else indices[:, 0]


def read_loaders(
    loaders: Mapping[str, Iterable[Any]],
    *,
    task: str | None = None,
    schema: Schema | None = None,
    prepare: Callable[[Any], Any] | None = None,
    objective: Objective | None = None,
) -> Dataset:
    """Read every row of each loader into memory. Under DDP all ranks must call this, and all get the same rows.

    Args:
        loaders: Those of "train", "val" and "test", whose batches are (inputs, targets).
        task: Left out, floats are regression targets, integers are classes, and columns of them are several labels.
        schema: A trained model's, which the inputs and targets must then fit.
        prepare: Applied to each batch, without gradients. The schema describes what it returns.
        objective: The loss for regression, whose targets are then checked.
    """
    if task is not None:
        check_choice("task", task, TASKS)
    pairs = {name: _read_loader(name, loader, prepare) for name, loader in loaders.items()}
    known = schema or replace(_describe(pairs, "regression" if objective else task), objective=objective)
    splits = {}
    for name, (inputs, targets) in pairs.items():
        rows = known.array_rows(RawArray(f"The {name} loader", as_array(inputs)))
        splits[name] = Split(rows, encoded := encode_batch_targets(targets, known))
        if known.objective:
            labels = Labels.of_array(as_array(encoded), f"The {name} loader")
            check_targets(labels, known.objective, training=name == "train")
    return Dataset(known, splits) if schema else Dataset(known, splits).with_target_summary()


def _read_loader(name: str, loader: Iterable[Any], prepare: Callable[[Any], Any] | None) -> tuple[Tensor, Tensor]:
    pairs, size = [], 0
    with torch.no_grad():
        for batch in each_batch(loader):
            inputs, targets = split_batch(prepare(batch) if prepare else batch)
            # A loader may fill the same buffer for every batch.
            pairs.append((inputs.to("cpu", copy=True), targets.to("cpu", copy=True)))
            size += inputs.numel() * inputs.element_size()
            check_memory(2 * size, f"Reading the {name} loader", "Use fewer rows, or give the path of the data.")
    if dist.is_available() and dist.is_initialized() and not is_indexed(loader):
        pairs = _of_all_ranks(pairs)
    if not pairs:
        raise InputError(f"The {name} loader yields no batch. Give it a data set with rows.")
    if len(shapes := {(tuple(inputs.shape[1:]), tuple(targets.shape[1:])) for inputs, targets in pairs}) > 1:
        raise InputError(
            f"The {name} loader's rows differ in their shapes of inputs and targets: {listed(sorted(shapes), 2)}. "
            "Pad or resize all rows to one shape."
        )
    return torch.cat([inputs for inputs, _ in pairs]), torch.cat([targets for _, targets in pairs])


def _of_all_ranks(pairs: list[tuple[Tensor, Tensor]]) -> list[tuple[Tensor, Tensor]]:
    """Return the batches of all ranks, without those of a rank that has the same rows as an earlier one."""
    shards: dict[tuple[int, ...], list[tuple[Tensor, Tensor]]] = {}
    for shard in ProcessGroup(dist.get_rank(), dist.get_world_size()).gather(pairs):
        hashes = sorted(hash(row.tobytes()) for inputs, _ in shard for row in as_array(inputs))
        shards.setdefault(tuple(hashes), shard)
    return [pair for shard in shards.values() for pair in shard]


def _describe(pairs: Mapping[str, tuple[Tensor, Tensor]], task: str | None) -> Schema:
    if "train" not in pairs:
        raise InputError(f"There are loaders for {listed(pairs) or 'nothing'}, but none for 'train'. Add one.")
    inputs, targets = pairs["train"]
    width = targets[0].numel()
    schema = Schema("features", shape=tuple(inputs.shape[1:]), dtype=str(inputs.dtype).removeprefix("torch."))
    if task == "regression" or (task is None and targets.is_floating_point()):
        return replace(schema, task="regression", n_targets=width)
    if task == "multilabel" or (task is None and width > 1):
        return replace(schema, task="multilabel", classes=list(range(width)))
    seen = set(targets.long().unique().tolist())
    highest = max(int(each.long().max()) for _, each in pairs.values())
    if len(seen) < 2 or highest > max(MAX_CLASS_INDEX, len(targets)):
        raise InputError(
            f"The training targets are {listed(sorted(seen))}, but classification takes two or more class indices, "
            "counted from 0. Correct them, or give float targets for regression."
        )
    if missing := [index for index in range(highest + 1) if index not in seen]:
        warn(f"No training row has the class {listed(missing)}. If the targets are no classes, give them as floats.")
    return replace(schema, classes=list(range(highest + 1)))
