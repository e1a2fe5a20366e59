"""From a config, and perhaps a checkpoint, to the unlabelled rows most worth labelling."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from nystrom.backbones import Backbone, Identity
from nystrom.backbones.defaults import backbone_for
from nystrom.core.errors import InputError
from nystrom.core.messages import hushed
from nystrom.core.sources import Stacked
from nystrom.data import JoinedRows
from nystrom.data.selections import POOLS
from nystrom.examples import Examples
from nystrom.few_labels.suggestions import suggest
from nystrom.fitting.encoder import Encoder
from nystrom.fitting.fit import start
from nystrom.heads import default_head
from nystrom.model.network import Network
from nystrom.reports.labelling import Suggestions
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config
from nystrom.workflows.setup import data_path, prepare
from nystrom.workflows.trainers import uses_cuda

GUESSING_ROWS = 1000


def suggested_rows(
    config: Config, saved: LoadedCheckpoint | None, count: int, allow_import: Sequence[str] = ()
) -> Suggestions:
    """Return ``count`` unlabelled rows, the most valuable first."""
    module, data, _ = prepare({**config, "data": {**config["data"], "val_fraction": 0}}, saved, allow_import)
    data.read(module.network.schema if saved else None, labels_optional=True)
    names = [name for name in POOLS if name in data.selections]
    if not names:
        raise InputError(f"{data.path or data.name} has no unlabelled rows. Add an `unlabeled` split, or empty labels.")
    if saved:
        network = module.network
    else:
        backbone = module.parts[0]
        if isinstance(backbone, Backbone | None):
            backbone = backbone_for(backbone, data.dataset.schema.inputs)
        # Pixels say more than the features of an untrained network.
        network = module.blank_network(data, backbone if getattr(backbone, "pretrained", True) else Identity())
        if data.class_names:
            # The user's head may need epochs before it can guess.
            network.head = default_head()
        network.fit_scaling(Stacked([data.rows(name) for name in data.selections if name in ("train", *names)]))
    network.backbone.freeze()
    device = torch.device("cuda" if uses_cuda(config["trainer"]) else "cpu")
    encoder = Encoder(network.to(device).eval(), device, workers=data.workers)
    if "train" in data.selections:
        examples = encoder.encode(data.examples("train"))
    else:
        examples = encoder.encode(data.examples("unlabeled"))
        examples = replace(examples, rows=examples.rows[:0], unlabeled=examples.rows)
    pools = [data.rows(name) for name in names]
    chosen = suggest(examples, count, network.head if saved else None)
    rows = JoinedRows(pools, [name for pool in pools for name in pool.ids], chosen)
    if data.class_names and not saved:
        with hushed():
            start(module, data.serve(encoder))
    guesses = _guesses(network, examples, examples.unlabeled[chosen], trained=bool(saved or data.class_names))
    source = str(data_path(data) or data.name)
    return Suggestions(rows, data.dataset, guesses, data.label_file, source, data.class_names, data.task)


def _guesses(network: Network, features: Examples, rows: Tensor, *, trained: bool) -> list[str]:
    """Return the model's predictions; without a model, those of a quick one on the labels so far."""
    if not trained and (not len(features) or len(network.classes) == 1):
        return [""] * len(rows)
    head = (
        network.head
        if trained
        else default_head().initialize(replace(features.at_most(GUESSING_ROWS), unlabeled=rows[:0]))
    )
    outputs = Examples(features.source, rows).apply(head.eval()).cpu()
    return network.task.describe(network.task.decode(outputs)[0])
