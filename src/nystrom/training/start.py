"""Starting a network from data: scaling, landmarks, the closed form and spread labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from nystrom.core.examples import Examples, Stacked
from nystrom.heads.few_shot import initialize_with_unlabeled
from nystrom.network import Network
from nystrom.training.datamodule import DataModule
from nystrom.training.encoder import Encoder

log = logging.getLogger("nystrom")

#: A backbone that is about to change is not worth running over more rows than this.
MOVING_ROWS = 4096


@dataclass(frozen=True)
class _Remembered:
    """The features of some sorted ``rows`` of a longer source, under the same row numbers."""

    rows: Tensor
    features: Tensor

    def __len__(self) -> int:
        return int(self.rows[-1]) + 1

    def __getitem__(self, index: Tensor) -> Tensor:
        return self.features[torch.searchsorted(self.rows, index)]


def start_network(
    network: Network,
    data: DataModule,
    encoder: Encoder,
    class_weight: str | Sequence[float] | None,
    class_prior: Literal["uniform"] | Sequence[float] | None,
    use_unlabeled: bool,
) -> Examples | None:
    """Initialise all but the backbone. Return the soft-labelled examples, if labels were spread."""
    pools = [name for name in ("rest", "unlabeled") if use_unlabeled and name in data.selections]
    if network.schema.kind == "table":
        network.fit_scaling(Stacked([data.rows(name) for name in ("train", *pools)]))
    network.to(encoder.device).eval()
    moving = network.backbone.trainable
    if moving:
        raw = data.examples("train", encoder, encoded=False)
        if not network.backbone.pretrained:
            # Fresh batch norm would give other features at the first step than the head was started on.
            torch.optim.swa_utils.update_bn([encoder.to_device(raw.sample(256))], network.backbone)
        encoder.world.share(network.backbone)

    train = replace(data.examples("train", encoder, encoded=True), encode=encoder, moving=moving)
    if not use_unlabeled:
        train = replace(train, unlabeled=train.unlabeled[:0])
    if moving:
        train = _remember(train)
    if "val" in data.selections:
        validation = data.examples("val", encoder, encoded=True)
        train = replace(train, validation=_remember(validation) if moving else validation)
    train = train.weighted(class_weight)

    spread = None
    if len(train.unlabeled) and train.n_classes:
        log.info("Spreading %s labels over %s unlabelled rows.", f"{len(train):,}", f"{len(train.unlabeled):,}")
        spread = initialize_with_unlabeled(network.head, train, class_prior)
    else:
        if len(train.unlabeled):
            log.info("In regression, unlabelled rows only stand as landmarks.")
        network.head.initialize(train)
    if moving:
        network.keep_landmarks(raw.source)
    return spread


def _remember(data: Examples) -> Examples:
    """Return a stratified sample, encoded once. It has unlabelled rows only if it has every labelled one."""
    rows = data.candidates()[:MOVING_ROWS].sort().values
    features = replace(data, rows=rows).apply(lambda x: x)
    sample = data.select(torch.isin(data.rows, rows))
    return replace(
        sample, source=_Remembered(rows, features), unlabeled=data.unlabeled[torch.isin(data.unlabeled, rows)]
    )
