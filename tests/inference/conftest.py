from functools import cache
from pathlib import Path

import pytest
import torch
import yaml

from nystrom.backbones import Identity
from nystrom.core.spec import build
from nystrom.data import Schema
from nystrom.examples import Examples
from nystrom.model.network import Network

CONFIGS = Path(__file__).parents[2] / "configs" / "head"
LIMITS = {"steps": 3, "parts": 2, "depth": 2, "n_pseudo": 8}


def shrunk(spec):
    """Return a config with the sizes cut that cost time and change no logic."""
    if isinstance(spec, list):
        return [shrunk(item) for item in spec]
    if not isinstance(spec, dict):
        return spec
    name, given = spec["class_path"].rpartition(".")[2], spec.get("init_args") or {}
    arguments = {key: LIMITS.get(key) or shrunk(value) for key, value in given.items()}
    if name == "Nystrom":
        arguments.update(n_landmarks=None, max_landmarks=9)
    if name == "RandomFourier":
        arguments["n_directions"] = 16
    if name == "Fastfood":
        arguments["stacks"] = 2
    if name == "Refinement":
        arguments["steps"] = LIMITS["steps"]
    if name == "LocalDeepKernel":
        arguments["refinement"] = shrunk({"class_path": "nystrom.solvers.Refinement"})
    return {**spec, "init_args": arguments}


@pytest.fixture(scope="session")
def table():
    """Non-negative rows whose columns differ in size, and three classes."""
    x = torch.rand(120, 5, generator=torch.Generator().manual_seed(0))
    return (x + 1) * torch.tensor([1, 10, 100, 0.1, 3]), (3 * x[:, 1]).long()


@pytest.fixture(scope="session")
def fit(table):
    def network(head, backbone=None, x=table[0], y=table[1]):
        kind = "table" if x.ndim == 2 else "images"
        schema = Schema(kind, "classification", ["ant", "bee", "café"], tuple(x.shape[1:]))
        network = Network(backbone or Identity(), head, schema).eval()
        network.fit_scaling(x)
        head.initialize(Examples.of(x, y).mapped(network.embed).in_memory())
        return network

    return network


@pytest.fixture(scope="session")
def shipped(fit):
    @cache
    def network(name):
        return fit(build(shrunk(yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())["model"]["head"])))

    return network


@pytest.fixture(params=sorted(path.stem for path in CONFIGS.glob("*.yaml")))
def network(request, shipped):
    """A small trained network for each shipped head."""
    return shipped(request.param)
