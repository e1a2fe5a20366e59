"""Maps whose ``W`` comes from the kernel matrix of their landmarks."""

import copy
import zlib
from abc import abstractmethod
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from nystrom.core.errors import InputError, check_choice
from nystrom.core.folding import frozen_copy
from nystrom.core.memory import check_memory
from nystrom.examples import Examples
from nystrom.features.base import SOLVABLE_WIDTH, FeatureMap
from nystrom.kernels import Kernel
from nystrom.ops.linalg import add_to_diagonal, cholesky, inverse_factor, inverse_root, thin_matmul, with_jitter

Whitening = Literal["symmetric", "cholesky", "random", "none"]

#: A ``W`` of more landmarks than this outweighs the rest of a head.
SMALL_LANDMARKS = 256
#: Up to this many, it takes about a second to compute again when a checkpoint is read.
RECOMPUTED_LANDMARKS = {"symmetric": 2048, "cholesky": 4096}


def check_landmark_memory(count: int, blocks: int = 1) -> None:
    """Refuse landmarks whose m×m matrices, about six in float64 at the peak of a solve, would not fit."""
    check_memory(48.0 * blocks * count**2, f"Solving with {count:,} landmarks", "Use fewer landmarks.")


class WhitenedMap(FeatureMap):
    """Kernel values, mixed by an m×m matrix ``W`` or by one for each block of columns."""

    mixing: Tensor
    #: What a failed factorisation added to the kernel matrix. The penalty needs it too, to stay ``(W Wᵀ)⁻¹``.
    _extra_jitter = 0.0
    #: The checksum of the state when ``hold_mixing`` found that ``W`` follows from the rest of it.
    _held: int | None = None

    def __init__(self, kernel: Kernel, adaptive: bool, whitening: Whitening) -> None:
        super().__init__()
        check_choice("whitening", whitening, ["symmetric", "cholesky", "random", "none"])
        if adaptive and whitening == "none":
            raise InputError("whitening is 'none', so there is no W to adapt. Set adaptive to false.")
        if not adaptive and whitening == "random":
            raise InputError("A random W is only a start for training. Set adaptive to true.")
        if not adaptive and whitening != "none" and not kernel.positive_definite:
            raise InputError("An indefinite kernel has no K^(-1/2) to serve as a fixed W. Set adaptive to true.")
        self.kernel, self.adaptive, self.whitening = kernel, adaptive, whitening
        self.slot("mixing", learned=adaptive)
        self.register_load_state_dict_post_hook(_settle_mixing)

    @abstractmethod
    def gram(self) -> Tensor:
        """Return the landmarks' kernel matrix in float64: (m, m), or (blocks, m, m)."""

    @property
    def _inverts_gram(self) -> bool:
        return self.whitening in ("symmetric", "cholesky") and self.kernel.positive_definite

    @property
    def _drifts(self) -> bool:
        """Whether training changes the kernel matrix under a fixed ``W``."""
        return any(parameter.requires_grad for parameter in self.parameters())

    @property
    def _follows_gram(self) -> bool:
        return not self.adaptive and self._inverts_gram and self.mixing.numel() > 0 and self._drifts

    def _gram_inputs(self) -> list[Tensor]:
        """Return the tensors that ``gram`` may read."""
        return [tensor for tensor in (*self.parameters(), *self.buffers()) if tensor is not self.mixing]

    def _inverse(self, dtype: torch.dtype) -> Tensor:
        if self.mixing.is_mps:
            # Apple's GPUs have no float64. The copy's tensors pass their gradients back to these.
            moved = {id(tensor): tensor.cpu() for tensor in self._gram_inputs()}
            twin = copy.deepcopy(self, {**moved, id(self.mixing): torch.empty(0)})
            return twin._inverse(dtype).to(self.mixing.device)
        gram = with_jitter(self.gram(), dtype)
        factor, self._extra_jitter = cholesky(gram)
        if self.whitening == "symmetric":
            return inverse_root(add_to_diagonal(gram, self._extra_jitter)).to(dtype)
        return inverse_factor(factor).to(dtype)

    def whiten(self, data: Examples) -> None:
        self._release()
        if self._inverts_gram:
            self.fill("mixing", self._inverse(data.first.dtype))
        elif self.whitening == "random":
            shape = self.gram().shape
            uniform = torch.rand(shape, generator=data.generator()) * 2 - 1
            self.fill("mixing", (uniform * (3 / shape[-1]) ** 0.5).to(data.first))
        elif self.whitening != "none":
            gram = self.gram()
            identity = torch.eye(gram.shape[-1]).to(gram).expand_as(gram)
            self.fill("mixing", (identity / (float(gram.square().sum(-1).mean().sqrt()) or 1.0)).to(data.first))

    def refresh(self) -> None:
        """Bring a fixed ``W`` up to date with the landmarks and the kernel."""
        if not self.adaptive and self._inverts_gram:
            with torch.no_grad():
                self.mixing.copy_(self._inverse(self.mixing.dtype))

    def hold_mixing(self) -> None:
        others_train = any(each.requires_grad and each.numel() for each in self.parameters() if each is not self.mixing)
        size = self.mixing.shape[-1]
        large = SMALL_LANDMARKS < size <= RECOMPUTED_LANDMARKS.get(self.whitening, 0) and size == self.width
        if large and self._inverts_gram and not (others_train or self._extra_jitter):
            self._hold()

    def _hold(self) -> None:
        self.mixing.requires_grad_(False)
        self._held = self._checksum()

    def _release(self) -> None:
        if self._held is not None:
            self.mixing.requires_grad_(self.adaptive)
            self._held = None

    def _checksum(self) -> int:
        value = 0
        for tensor in (self.mixing, *self._gram_inputs()):
            value = zlib.crc32(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data, value)
        return value

    @property
    def mixing_follows(self) -> bool:
        """Whether a checkpoint may hold an empty ``W``, because nothing has changed since ``hold_mixing``."""
        return self._held is not None and self._held == self._checksum()

    def train(self, mode: bool = True) -> Self:
        if self.training and not mode and self._follows_gram:
            self.refresh()
        return super().train(mode)

    def _matrix(self) -> Tensor:
        return self._inverse(self.mixing.dtype) if self.training and self._follows_gram else self.mixing

    def project(self, columns: Tensor) -> Tensor:
        if self.whitening == "none":
            return columns
        matrix = self._matrix().to(columns.dtype)
        blocks = columns.unflatten(1, (-1, matrix.shape[-1])).transpose(0, 1)
        return (blocks @ matrix).transpose(0, 1).flatten(1)

    def pull_back(self, weight: Tensor) -> Tensor:
        if self.whitening == "none":
            return weight
        matrix = self._matrix().to(weight.dtype)
        if len(weight) == matrix.shape[-1] and matrix.ndim == 2:
            return thin_matmul(matrix, weight)
        return (matrix @ weight.unflatten(0, (-1, matrix.shape[-1]))).flatten(0, 1)

    def penalty(self) -> Tensor | None:
        if self.whitening == "none":
            return None
        if self._inverts_gram:
            blocks = with_jitter(self.gram(), self.mixing.dtype, self._extra_jitter)
        else:
            blocks = torch.linalg.inv(with_jitter(self.mixing.double() @ self.mixing.double().mT, torch.float64))
        size = blocks.shape[-1]
        if self.width == size:
            return blocks.reshape(size, size)
        return torch.block_diag(*blocks.expand(self.width // size, size, size))

    def kernels(self) -> list[Kernel]:
        return [self.kernel]

    def _unwhitened(self) -> Self:
        """Return a frozen copy whose features are its columns."""
        bare = frozen_copy(self, self.mixing)
        bare.whitening, bare._held = "none", None
        return bare

    @property
    def solvable(self) -> bool:
        return self.width <= SOLVABLE_WIDTH // 2 or self.mixing.shape[-1:] == (self.width,)

    def step_sizes(self) -> dict[str, float]:
        # Adam moves every entry alike and kernel values share their sign, so the m steps in a column add up.
        return {"mixing": 1 / max(self.mixing.shape[-1], 1)} if self._inverts_gram else {}


@torch.no_grad()
def _settle_mixing(features: WhitenedMap, _: Any) -> None:
    """After a load, compute a ``W`` that came empty, and let one that came with other values be trained."""
    landmarks = getattr(features, features.first_slot) if features.first_slot else torch.empty(0)
    if landmarks.numel() and features._inverts_gram and not features.mixing.numel():
        features.fill("mixing", features._inverse(landmarks.dtype))
        features._hold()
    elif not features.mixing_follows:
        features._release()


def without_held_mixings(module: nn.Module, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return a state dict of ``module`` in which each ``W`` that follows from the rest is empty."""
    maps = ((name, part) for name, part in module.named_modules() if isinstance(part, WhitenedMap))
    emptied = copy.copy(state)
    emptied.update({f"{name}.mixing": torch.empty(0) for name, part in maps if part.mixing_follows})
    return emptied
