"""From a config, and perhaps a checkpoint, to the unlabelled rows most worth labelling."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from nystrom.backbones import Identity, default_backbone
from nystrom.core.errors import InputError
from nystrom.core.sources import Stacked
from nystrom.data import JoinedRows, Rows
from nystrom.data.selections import POOLS
from nystrom.few_labels.suggestions import suggest
from nystrom.training.encoder import Encoder
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config
from nystrom.workflows.setup import prepare
from nystrom.workflows.trainers import uses_cuda


def suggested_rows(
    config: Config, saved: LoadedCheckpoint | None, count: int, allow_import: Sequence[str] = ()
) -> Rows:
    """Return ``count`` unlabelled rows, the most valuable first."""
    module, data, _ = prepare({**config, "data": {**config["data"], "val_fraction": 0}}, saved, allow_import)
    data.read(module.network.schema if saved else None, labels_optional=True)
    names = [name for name in POOLS if name in data.selections]
    if not names:
        raise InputError(f"{data.path or data.name} has no unlabelled rows. Add an `unlabeled` split, or empty labels.")
    if saved:
        network = module.network
    else:
        backbone = module.parts[0] or default_backbone(data.dataset.schema.inputs)
        # Pixels say more than the features of an untrained network.
        network = module.blank_network(data, backbone if backbone.pretrained else Identity())
        network.fit_scaling(Stacked([data.rows(name) for name in data.selections if name in ("train", *names)]))
    network.backbone.trainable = False
    device = torch.device("cuda" if uses_cuda(config["trainer"]) else "cpu")
    encoder = Encoder(network.to(device).eval(), device, workers=data.workers)
    if "train" in data.selections:
        examples = encoder.encode(data.examples("train"))
    else:
        examples = encoder.encode(data.examples("unlabeled"))
        examples = replace(examples, rows=examples.rows[:0], unlabeled=examples.rows)
    pools = [data.rows(name) for name in names]
    chosen = suggest(examples, count, network.head if saved else None)
    return JoinedRows(pools, [name for pool in pools for name in pool.ids], chosen)
