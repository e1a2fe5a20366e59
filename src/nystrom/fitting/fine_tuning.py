"""Fine-tuning an encoder through the landmarks, from as little as two labels per class."""

import math

import torch
from torch import Tensor, nn

from nystrom.core.errors import InputError
from nystrom.core.progress import track
from nystrom.core.sampling import round_robin
from nystrom.core.slots import parts_of
from nystrom.examples import Examples
from nystrom.few_labels.names import NamedRows
from nystrom.model.network import Network
from nystrom.solvers.optimizers import one_cycle

LEARNING_RATE = 7e-5
BATCH_ROWS, LEAST_IN_CLASS = 32, 4
#: The passes over the labelled rows. Few rows get a step each instead, within these numbers.
EPOCHS, FEW_STEPS, MOST_STEPS = 3, (30, 60), 2000
#: The kernel's ``γ`` over the mean squared distance, and the ridge penalty.
SCALE, PENALTY = 1.0, 0.1
#: The weight of the left-out loss beside the pair loss, for classes.
LEFT_OUT_WEIGHT = 0.1


def fine_tune(
    network: Network, inputs: Examples, learning_rate: float | None = None, names: NamedRows | None = None
) -> None:
    """Train the backbone on the labelled rows and on any ``names`` of their classes, and then freeze it.

    Every row of a batch is a landmark, and is predicted by the closed-form head on the others. A row that met itself
    among the landmarks would be fitted at once, and teach the backbone nothing. Gradients reach the backbone through
    the row, the landmarks and the solve.
    """
    if int(inputs.strata.bincount(minlength=1).max()) < 2:
        raise InputError("Fine-tuning needs two or more labels per class. Label more, or leave the backbone frozen.")
    backbone, generator, world = network.backbone, inputs.generator(), inputs.world
    least = min(max(len(inputs), FEW_STEPS[0]), FEW_STEPS[1])
    steps = min(max(math.ceil(EPOCHS * len(inputs) / BATCH_ROWS), least), MOST_STEPS)
    inputs = names.after(inputs) if names else inputs
    rate = LEARNING_RATE if learning_rate is None else learning_rate
    # Few labels touch few words, whose vectors would drift from those of their synonyms. They are also slow to update.
    for table in parts_of(backbone, nn.Embedding):
        table.requires_grad_(False)
    trained = [parameter for parameter in backbone.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW([{"params": trained, "lr": rate, "peak": rate}], fused=True)
    schedule = one_cycle(optimizer, steps)
    backbone.train()
    for _ in track(range(steps), "Fine-tuning"):
        batch = inputs.select(_draw(inputs.strata, generator))
        with torch.enable_grad():
            _loss(_embed_shared(network, batch), batch).backward()
        for parameter in trained:
            if parameter.grad is not None:
                parameter.grad = world.sum(parameter.grad)
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    backbone.end_tuning()
    world.broadcast_state(backbone)


def _embed_shared(network: Network, batch: Examples) -> Tensor:
    """Return the features of a batch that every rank has drawn. Only this rank's share of them carries gradients."""
    world = batch.world
    share = batch.rows.tensor_split(world.size)[world.rank]
    # A rank without a row still passes one, so that it has a gradient, of zero, for every parameter.
    own = network.embed(batch.read(share if len(share) else batch.rows[:1]).to(network.device))[: len(share)]
    shares = [each.to(own) for each in world.gather(own.detach().cpu())]
    shares[world.rank] = own
    return torch.cat(shares)


def _draw(strata: Tensor, generator: torch.Generator) -> Tensor:
    """Return a class-balanced batch, of so few classes that each has several rows."""
    classes = strata.unique()
    chosen = classes[torch.randperm(len(classes), generator=generator)[: BATCH_ROWS // LEAST_IN_CLASS]]
    members = torch.isin(strata, chosen).nonzero()[:, 0]
    return members[round_robin(strata[members], generator)[:BATCH_ROWS]]


def _loss(features: Tensor, batch: Examples) -> Tensor:
    if not batch.task.are_labels(batch.require_targets()):
        return _left_out_loss(features, batch)
    return LEFT_OUT_WEIGHT * _left_out_loss(features, batch) + _pair_loss(features, batch)


def _pair_loss(features: Tensor, batch: Examples) -> Tensor:
    """Pull the cosine of two rows to 1 within a class, and to 0 between classes.

    The left-out loss is soon near zero on a few rows, while this one goes on drawing each class together.
    """
    units, classes = nn.functional.normalize(features.flatten(1)), batch.dense_targets().to(features)
    weights = batch.dense_weights().to(features)
    return weights @ (units @ units.T - classes @ classes.T).square() @ weights / weights.sum().square()


def _left_out_loss(features: Tensor, batch: Examples) -> Tensor:
    targets, weights = batch.dense_targets().to(features), batch.dense_weights().to(features)
    targets = targets - targets.mean(0)
    centred = features - features.mean(0)
    squares = centred.square().sum(1)
    distances = squares + squares[:, None] - 2 * centred @ centred.T
    gram = (-SCALE * distances / distances.mean().clamp(min=1e-12)).exp()
    inverse = torch.linalg.inv(gram + PENALTY * torch.eye(len(gram)).to(gram))
    residuals = inverse @ targets / inverse.diagonal()[:, None]
    return weights @ residuals.square().sum(1) / (weights @ targets.square().sum(1)).clamp(min=1e-12)
