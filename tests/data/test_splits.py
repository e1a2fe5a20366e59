import torch

from nystrom.splitting.stratified import draw_shots, hold_out
from tests.data.checks import refused

TARGETS = torch.tensor([0] * 80 + [1] * 19 + [2])


def test_holding_out_is_stratified_and_seeded():
    held = hold_out(TARGETS, 0.2, 0)[1]
    assert TARGETS[held].bincount().tolist() == [16, 4]
    assert torch.equal(held, hold_out(TARGETS, 0.2, 0)[1])
    assert not torch.equal(held, hold_out(TARGETS, 0.2, 1)[1])
    assert TARGETS[hold_out(TARGETS, 0.5, 0, at_most=5)[1]].bincount().tolist() == [4, 1]


def test_holding_out_rows_of_one_stratum():
    assert [len(part) for part in hold_out(torch.zeros(50).long(), 0.1, 0)] == [45, 5]
    assert [len(part) for part in hold_out(torch.zeros(50).long(), 0, 0)] == [50, 0]
    with refused("from 0 to below 1"):
        hold_out(TARGETS, 10, 0)


def test_shots():
    chosen, rest = draw_shots(TARGETS[:-1], 3, 0, ["a", "b"])
    assert TARGETS[chosen].tolist() == [0, 0, 0, 1, 1, 1]
    assert sorted(chosen.tolist() + rest.tolist()) == list(range(99))
    assert set(chosen.tolist()) < set(draw_shots(TARGETS[:-1], 5, 0, ["a", "b"])[0].tolist())
    with refused("class 'c' has only 1 training row"):
        draw_shots(TARGETS, 2, 0, ["a", "b", "c"])
