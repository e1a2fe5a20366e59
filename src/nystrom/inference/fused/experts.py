"""What the fused pass needs to know of each kind of expert.

Every expert centres a row, multiplies it with some landmarks or directions, applies a function, and reads out.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nystrom.features import Fastfood, FastNystrom, Nystrom, Plain, PseudoLandmarks, RandomFourier
from nystrom.heads import LocalDeepKernel
from nystrom.heads.folded import Readout
from nystrom.kernels import ArcCosine, Gaussian, Kernel, Polynomial, PowerExponential
from nystrom.ops.cpu.runtime import padded
from nystrom.ops.cpu.simd import WIDE
from nystrom.ops.cpu.transforms import FASTFOOD, NARROWEST, code_of
from nystrom.ops.distances import expansion_cancels

#: With ``p`` a product and ``a = gain p + base``: ``2^(gain (p - base - ‖y‖²/2))``; the same distance under a power;
#: ``a^degree``; ``cos 2πa`` and then ``sin 2πa``; ``max(a, 0)``; ``tanh a`` of the first half times ``a`` of the
#: second; and the row itself.
GAUSSIAN, POWER, POLYNOMIAL, WAVES, RELU, GATED, LINEAR = range(7)

# A transform costs about as much as this many dense landmarks.
_LEAST_STRUCTURED_ROWS = 16
# Products of pseudo landmarks are read out through an m×m matrix for each output.
_MOST_PAIRED_NUMBERS = 2**16


class Form(NamedTuple):
    """What the experts of one plan must have in common.

    Attributes:
        power: The polynomial's degree, or the power of the squared distance.
        transform: The code of the fast transform, which gives ``rows`` products a seed; None for dense landmarks.
        phases: The first ``phases`` Hadamard rows see only sums over every ``phases``-th column. Those sums are dense
            products with the seeds, and the landmarks come row by row, and not seed by seed.
    """

    function: int
    power: float = 0.0
    transform: int | None = None
    rows: int = 0
    phases: int = 1


@dataclass(frozen=True)
class Expert:
    """A row ``x`` becomes ``x - normalize_origin`` at unit length, unless that is empty, and then ``y = x - centre``.

    Attributes:
        landmarks: (m, d), or the vectors of a fast transform.
        weights: (c, values).
        pairs: (c, m, m), the weights of products of two values, in the upper triangle.
        exact: Whether ``p - base - ‖y‖²/2`` would cancel, and is summed from differences.
    """

    form: Form
    normalize_origin: Tensor
    centre: Tensor
    landmarks: Tensor
    gains: Tensor
    bases: Tensor
    weights: Tensor
    bias: Tensor
    pairs: Tensor | None = None
    permutation: Tensor | None = None
    exact: bool = False


def describe(module: Any, *, after_metric: bool = False) -> Expert | None:
    """Return a folded module as an expert, or None unless the fused pass knows every step of it.

    Args:
        after_metric: The rows will have passed the kernel's metric, which the fused pass does not apply.
    """
    if type(module) is not Readout or type(module.features) not in _DESCRIBERS:
        return None
    features = module.features
    kernel = getattr(features, "kernel", None)
    if kernel and kernel.metric and not (after_metric and type(features) is Nystrom):
        return None
    return _DESCRIBERS[type(features)](features, module)


def _plain(features: Plain, readout: Readout) -> Expert:
    nothing, d = readout.bias[:0], len(readout.weight)
    centre = nothing.new_zeros(d) if readout.center is None else readout.center
    parts = nothing.view(0, d), nothing, nothing, readout.weight.T, readout.bias
    return Expert(Form(LINEAR), features.sphere.origin.flatten(), centre, *parts)


def _of_kernel(
    kernel: Any, readout: Readout, centre: Tensor, landmarks: Tensor, squares: Tensor, factors: Tensor | float = 1.0
) -> Expert | None:
    """Describe landmarks around ``centre``, given their squared lengths and any factors on their bandwidths."""
    if type(kernel) not in (Gaussian, PowerExponential, Polynomial):
        return None
    gammas = kernel.gamma.double().expand(len(squares)) * factors
    if type(kernel) is Polynomial:
        form, gains, bases = Form(POLYNOMIAL, kernel.degree), gammas, torch.full_like(gammas, kernel.offset)
    elif type(kernel) is Gaussian:
        form, gains, bases = Form(GAUSSIAN), 2 / math.log(2) * gammas, squares / 2
    else:
        form, gains, bases = Form(POWER, float(kernel.exponent) / 2), -2 * gammas, squares / 2
    origin = kernel.sphere.origin.flatten()
    return Expert(form, origin, centre, landmarks, gains, bases, readout.weight.T, readout.bias)


def _of_points(kernel: Kernel, readout: Readout, points: Tensor, factors: Tensor | float = 1.0) -> Expert | None:
    # The median is as good a centre as the mean, and leaves the zeros of sparse rows as they are.
    centre = points.median(0).values * (type(kernel) is not Polynomial)
    squares = (points - centre).double().square().sum(1)
    by_distance = type(kernel) is Gaussian or (type(kernel) is PowerExponential and not kernel.metric)
    if by_distance and expansion_cancels((squares * kernel.gamma * factors).to(points), 1.0):  # type: ignore[operator]
        # Differences need no centre, and subtracting one would round the rows.
        expert = _of_kernel(kernel, readout, centre * 0, points, squares * 0, factors)
        return expert and replace(expert, exact=True)
    return _of_kernel(kernel, readout, centre, points - centre, squares, factors)


def _nystrom(features: Nystrom, readout: Readout) -> Expert | None:
    if features.per_channel:
        return None
    factors = features.log_bandwidths.exp() if features.own_bandwidths else 1.0
    return _of_points(features.kernel, readout, features.transformed_landmarks(features.points.dtype), factors)


def _pseudo(features: PseudoLandmarks, readout: Readout) -> Expert | None:
    m, outputs = len(features.points), len(readout.bias)
    expert = _of_points(features.kernel, readout, features.kernel.transform(features.points))
    if not expert or features.rule != "product" or outputs * m * m > _MOST_PAIRED_NUMBERS:
        return None
    pairs = expert.weights.new_zeros(outputs, m, m)
    pairs[:, features.recipes[:, 0], features.recipes[:, 1]] = expert.weights[:, m:]
    return replace(expert, weights=expert.weights[:, :m], pairs=pairs)


def _fast_nystrom(features: FastNystrom, readout: Readout) -> Expert | None:
    rows, d = features.rows, len(features.origin)
    of_landmarks = partial(_of_kernel, features.kernel, readout, features.origin)
    if features.needs_differences:
        expert = of_landmarks(features.explicit_landmarks(), features.squares * 0)
        return expert and replace(expert, exact=True)
    if features.vectors.shape[1] >= NARROWEST and rows > _LEAST_STRUCTURED_ROWS:
        expert = of_landmarks(features.vectors, features.squares)
        return expert and replace(expert, form=expert.form._replace(transform=code_of(features.transform), rows=rows))
    if features.transform == "hadamard" and WIDE % rows == 0 and features.seeds >= WIDE // 2 and d > rows:
        expert = of_landmarks(features.vectors[:, :d], features.squares)
        return expert and _polyphase(expert, rows)
    return of_landmarks(features.explicit_landmarks(), features.squares)


def _polyphase(expert: Expert, phases: int) -> Expert:
    def by_phase(values: Tensor) -> Tensor:
        return padded(values.unflatten(-1, (-1, phases)).mT, 1, WIDE).flatten(-2)

    reordered: dict[str, Any] = {name: by_phase(getattr(expert, name)) for name in ("gains", "bases", "weights")}
    return replace(expert, form=expert.form._replace(phases=phases), **reordered)


def _random(features: RandomFourier | Fastfood, readout: Readout) -> Expert | None:
    kernel, count, weights, like = features.kernel, features.n_projections, readout.weight.T, features.origin
    if type(kernel) not in (Gaussian, ArcCosine):
        return None
    if isinstance(kernel, Gaussian):
        form, gain = Form(WAVES), float(2 * kernel.gamma) ** 0.5 / (2 * math.pi)
        weights = padded(weights.unflatten(1, (2, count)), 1, WIDE).flatten(1) * count**-0.5
    else:
        form, gain = Form(RELU), (2 / count) ** 0.5
    gains, permutation = like.new_full((count,), gain), None
    if isinstance(features, Fastfood) and (size := features.signs.shape[1]) >= NARROWEST:
        form, gains = form._replace(transform=FASTFOOD, rows=size), gains * features.lengths.flatten() * size**-0.5
        directions, permutation = torch.cat([features.signs, features.gaussians]), features.permutation % size
    elif isinstance(features, Fastfood):
        directions = features.projections(torch.eye(len(like)).to(like)).T
    else:
        directions = features.directions.T
    origin = kernel.sphere.origin.flatten()
    return Expert(form, origin, like, directions, gains, gains * 0, weights, readout.bias, permutation=permutation)


def path_expert(head: LocalDeepKernel, nodes: list[int]) -> Expert:
    """Return the expert of the leaf that lies at the end of these nodes of the tree."""
    outputs = len(head.output_scale)
    gates = (head.gates[:, nodes] * head.sigma).repeat_interleave(outputs, 1)
    # The last row multiplies the constant column.
    both = torch.cat([padded(gates, 1, WIDE), padded(head.weight[:, nodes].flatten(1), 1, WIDE)], 1)
    gains, weights = torch.ones_like(both[-1]) / head.unit, head.output_scale.diag().repeat(1, len(nodes))
    return Expert(Form(GATED), gains[:0], head.origin, both[:-1].T, gains, both[-1], weights, head.output_shift)


_DESCRIBERS: dict[type, Any] = {
    Plain: _plain,
    Nystrom: _nystrom,
    PseudoLandmarks: _pseudo,
    FastNystrom: _fast_nystrom,
    RandomFourier: _random,
    Fastfood: _random,
}
