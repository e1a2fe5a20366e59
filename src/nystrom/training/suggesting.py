"""From a config, and perhaps a checkpoint, to the unlabelled rows most worth labelling."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from nystrom.backbones import Identity, default_backbone
from nystrom.core.errors import InputError
from nystrom.core.examples import Stacked
from nystrom.data import Rows
from nystrom.data.rows import JoinedRows
from nystrom.network import Network
from nystrom.solvers.suggestions import suggest
from nystrom.training.config import Config
from nystrom.training.encoder import Encoder
from nystrom.training.experiment import Saved, prepare


def suggested_rows(config: Config, saved: Saved | None, count: int, allow_import: Sequence[str] = ()) -> Rows:
    """Return ``count`` unlabelled rows, the most valuable first."""
    module, data = prepare({**config, "data": {**config["data"], "val_fraction": 0}}, saved, allow_import)
    data.read(module.network.schema if saved else None, labels_optional=True)
    names = [name for name in ("rest", "unlabeled") if name in data.selections]
    if not names:
        raise InputError(f"{data.path or data.name} has no unlabelled rows. Add an `unlabeled` split, or empty labels.")
    if saved:
        network = module.network
    else:
        native = data.dataset.schema.image
        backbone = module.parts[0] or default_backbone(native)
        # Pixels say more than the features of an untrained network.
        backbone = (backbone if backbone.pretrained else Identity()).initialize(native)
        data.use_format(backbone.image_format)
        network = Network(backbone, module.parts[1], data.dataset.schema)
        network.fit_scaling(Stacked([data.rows(name) for name in data.selections if name in ("train", *names)]))
    network.backbone.trainable = False
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    encoder = Encoder(network.to(device).eval(), device)
    if "train" in data.selections:
        examples = data.examples("train", encoder, encoded=True)
    else:
        examples = data.examples("unlabeled", encoder, encoded=True)
        examples = replace(examples, rows=examples.rows[:0], unlabeled=examples.rows)
    pools = [data.rows(name) for name in names]
    chosen = suggest(examples, count, network.head if saved and network.classes else None)
    return JoinedRows(pools, [name for pool in pools for name in pool.ids], chosen)
