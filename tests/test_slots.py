import pytest
import torch

from nystrom.core.slots import SlotModule


class Layer(SlotModule):
    def __init__(self, learned):
        super().__init__()
        self.slot("old")
        self.slot("new", learned=learned, optional=True)


@pytest.mark.parametrize("learned", [False, True])
def test_only_an_optional_slot_may_be_missing_from_a_state_dict(learned):
    model = torch.nn.Sequential(Layer(learned))
    model.load_state_dict({"0.old": torch.ones(2), "0.new": torch.ones(3)})
    assert model[0].new.tolist() == [1, 1, 1]

    older = {"0.old": torch.zeros(4)}
    model.load_state_dict(older)
    assert (model[0].old.tolist(), model[0].new.tolist()) == ([0, 0, 0, 0], [])
    assert list(older) == ["0.old"]
    with pytest.raises(RuntimeError, match=r"Missing.*0\.old"):
        model.load_state_dict({"0.new": torch.ones(3)})
