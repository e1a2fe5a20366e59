import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def small_torchvision(monkeypatch):
    """Makes torchvision's own builders give few and narrow layers."""
    from torchvision import models

    def shrink(module, name, **smaller):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda **given: original(**{**given, **smaller}))

    shrink(models.vision_transformer, "VisionTransformer", num_layers=1, num_heads=2, hidden_dim=16, mlp_dim=16)
    shrink(models.swin_transformer, "SwinTransformer", embed_dim=8, depths=[1, 1], num_heads=[1, 2])
    shrink(models.maxvit, "MaxVit", stem_channels=8, block_channels=[8], block_layers=[1], head_dim=8)
    dense = models.DenseNet
    monkeypatch.setattr(models.densenet, "DenseNet", lambda *_, **given: dense(4, (2, 2), 8, **given))
