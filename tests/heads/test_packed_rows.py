import torch

from nystrom.examples import Examples
from nystrom.heads.packed_rows import PackedRows


def test_the_usual_row_is_the_median_without_the_call_that_deterministic_cuda_refuses(monkeypatch):
    x = torch.cat([torch.eye(20), torch.arange(20.0)[:, None]], 1)
    median = x.median(0).values
    monkeypatch.setattr(torch.Tensor, "median", None)
    rows = PackedRows()
    rows.create(Examples.of(x))
    assert rows.usual.equal(median)
    assert rows(torch.arange(20)).equal(x)
