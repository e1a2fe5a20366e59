"""The modules that trained heads fold into. They hold what prediction needs, and can be exported."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nystrom.core.inputs import INDEX_SCALE
from nystrom.features import FeatureMap
from nystrom.ops.dispatch import is_traced


class Readout(nn.Module):
    """``(features.columns(x) - center) @ weight + bias``, for a map without its ``W``. Few need a ``center``."""

    weight: Tensor
    bias: Tensor
    center: Tensor | None

    def __init__(self, features: FeatureMap, weight: Tensor, bias: Tensor, center: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("weight", weight.contiguous())
        self.register_buffer("bias", bias)
        self.register_buffer("center", center)
        self.features = features

    def forward(self, x: Tensor) -> Tensor:
        columns = self.features.columns(x)
        return torch.addmm(self.bias, columns if self.center is None else columns - self.center, self.weight)


class Routed(nn.Module):
    """Sends each row down a tree of hyperplanes, laid out as in ``PartitionedHead``, to one expert."""

    origin: Tensor
    normals: Tensor
    offsets: Tensor
    branches: Tensor

    def __init__(
        self, origin: Tensor, normals: Tensor, offsets: Tensor, branches: Tensor, experts: Sequence[nn.Module]
    ) -> None:
        super().__init__()
        for name, value in (("origin", origin), ("normals", normals), ("offsets", offsets), ("branches", branches)):
            self.register_buffer(name, value.clone())
        self.experts = nn.ModuleList(experts)
        children = branches.tolist()

        def depth(node: int) -> int:
            return 0 if node < 0 else 1 + max(map(depth, children[node]))

        self.depth = depth(0)

    def route(self, x: Tensor) -> Tensor:
        """Return each row's leaf."""
        above = ((x.flatten(1) - self.origin) @ self.normals.T > self.offsets).long()
        node = torch.zeros_like(above[:, :1])
        for _ in range(self.depth):
            split = node.clamp(min=0)
            node = torch.where(node < 0, node, self.branches.flatten()[2 * split + above.gather(1, split)])
        return -1 - node[:, 0]

    def forward(self, x: Tensor) -> Tensor:
        leaves = self.route(x)
        # An exported graph cannot branch on whether a leaf got no rows or one, so there each gets two spare ones.
        spare = leaves.new_zeros(2 if is_traced() else 0)
        places, parts = [], []
        for leaf, expert in enumerate(self.experts):
            members = (leaves == leaf).nonzero()[:, 0]
            if is_traced() or len(members) or not leaf:
                places.append(torch.cat([members, spare + x.shape[0]]))
                parts.append(expert(x.index_select(0, torch.cat([members, spare]))))
        scores = parts[0].new_zeros(x.shape[0] + 1, parts[0].shape[1])
        return scores.index_put((torch.cat(places),), torch.cat(parts))[:-1]


def mix(outputs: Sequence[Tensor], shares: Tensor, log_outputs: Tensor) -> Tensor:
    """Return the mean of (n, c) outputs by ``shares``; with ``log_outputs``, the log of their mean softmax."""
    stacked, shares = torch.stack(list(outputs)), shares[:, None, None]
    return torch.where(log_outputs, (stacked.log_softmax(2) + shares.log()).logsumexp(0), (stacked * shares).sum(0))


class Mixture(nn.Module):
    """``mix(members(x)) * factor + offset``."""

    shares: Tensor
    log_outputs: Tensor
    factor: Tensor
    offset: Tensor

    def __init__(
        self, members: Sequence[nn.Module], shares: Tensor, log_outputs: Tensor, factor: Tensor, offset: Tensor
    ) -> None:
        super().__init__()
        for name, value in (("shares", shares), ("log_outputs", log_outputs), ("factor", factor), ("offset", offset)):
            self.register_buffer(name, value.clone())
        self.members = nn.ModuleList(members)

    def forward(self, x: Tensor) -> Tensor:
        return mix([member(x) for member in self.members], self.shares, self.log_outputs) * self.factor + self.offset


class Extrapolated(nn.Module):
    """``inner`` of the nearest point in the box from ``low`` to ``high``, plus ``slopes`` up to ``reach`` beyond."""

    low: Tensor
    high: Tensor
    slopes: Tensor
    reach: Tensor

    def __init__(self, inner: nn.Module, low: Tensor, high: Tensor, slopes: Tensor, reach: Tensor) -> None:
        super().__init__()
        for name, value in (("low", low), ("high", high), ("slopes", slopes), ("reach", reach)):
            self.register_buffer(name, value.clone())
        self.inner = inner

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A predictor that was pickled before format 3 has trends without an end.
        self._buffers.setdefault("reach", self.low[:0])

    def forward(self, x: Tensor) -> Tensor:
        return extrapolate(self.inner, x, self.low, self.high, self.slopes, self.reach)


def extrapolate(inner: nn.Module, x: Tensor, low: Tensor, high: Tensor, slopes: Tensor, reach: Tensor) -> Tensor:
    x = x.flatten(1)
    inside = x.maximum(low).minimum(high)
    if not len(slopes):
        return inner(inside)
    beyond = (x - inside).minimum(reach).maximum(-reach) if len(reach) else x - inside
    return inner(inside) + torch.cat([beyond.clamp(max=0), beyond.clamp(min=0)], 1) @ slopes


def split_exposure(x: Tensor, feature: int) -> tuple[Tensor, Tensor]:
    """Return features with zeros in place of the exposure, and its (n, 1) logarithm."""
    others = torch.arange(x.shape[1], device=x.device) != feature
    return x * others, (x[:, feature : feature + 1] / INDEX_SCALE).log()


class Offset(nn.Module):
    """``inner`` of the other features, plus the logarithm of the exposure."""

    def __init__(self, inner: nn.Module, feature: int) -> None:
        super().__init__()
        self.inner, self.feature = inner, feature

    def forward(self, x: Tensor) -> Tensor:
        others, logs = split_exposure(x, self.feature)
        return self.inner(others) + logs


def soft_log(x: Tensor) -> Tensor:
    """Return ``asinh(x)``, which is ``log 2x`` far above 1 and goes on below 0. onnxruntime has none in float64."""
    sign = torch.where(x < 0, -1.0, 1.0)
    return sign * (sign * x + (x.square() + 1).sqrt()).log()


class Logged(nn.Module):
    """``soft_log(inner(x)) * factor + offset``."""

    factor: Tensor
    offset: Tensor

    def __init__(self, inner: nn.Module, factor: Tensor, offset: Tensor) -> None:
        super().__init__()
        self.register_buffer("factor", factor.clone())
        self.register_buffer("offset", offset.clone())
        self.inner = inner

    def link(self, scores: Tensor) -> Tensor:
        return soft_log(scores) * self.factor + self.offset

    def forward(self, x: Tensor) -> Tensor:
        return self.link(self.inner(x))
