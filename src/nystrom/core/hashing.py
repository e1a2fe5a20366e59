"""Telling equal rows apart from all others by one number each."""

import torch
from torch import Tensor


def hash_rows(x: Tensor) -> Tensor:
    """Return an int64 for each row that depends on its values alone, and is the same in every process."""
    # Adding zero turns -0 into 0.
    words = (x.reshape(len(x), -1) + 0).contiguous().view(torch.int32).long()
    generator = torch.Generator().manual_seed(0)
    first, second = (torch.randint(2**62, (2, words.shape[1]), generator=generator) * 2 + 1).to(words.device)
    # Round numbers differ only in their high bits, which the shift carries down.
    mixed = words.add_(1).mul_(first)
    return mixed.bitwise_xor_(mixed >> 32).mul_(second).sum(1)
