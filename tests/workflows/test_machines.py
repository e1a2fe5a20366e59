"""SLURM, GPUs, ranks, mixed precision, and memory that runs out."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch
from lightning.pytorch.strategies import DDPStrategy

from nystrom.core.errors import InputError
from nystrom.core.memory import memory_errors_explained
from nystrom.training.callbacks.ranks import SameModelCallback
from nystrom.workflows.trainers import make_trainer, one_device
from tests.samples import CHEAP, write_tables


@pytest.fixture
def slurm(monkeypatch):
    for name, value in {"NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0, "JOB_NAME": "job"}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))


def test_a_stray_checkpoint_under_slurm_is_not_loaded(slurm, cli):
    path = cli("fit", "--data.path", write_tables("data", train=30), *CHEAP)["checkpoint"]
    stray = torch.load(path)
    stray["state_dict"] = {key: value * 0 for key, value in stray["state_dict"].items()}
    torch.save(stray, "hpc_ckpt_1.ckpt")
    assert cli("test", "--ckpt_path", path)["metrics"]["test/accuracy"] == 1
    assert not make_trainer({})._accelerator_connector.cluster_environment.auto_requeue


def test_slurm_tasks_without_a_count_for_each_node_are_refused(slurm, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    with pytest.raises(InputError, match=r"--ntasks=4.*--ntasks-per-node=4"):
        make_trainer({})


@pytest.fixture
def four_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)


@pytest.mark.parametrize(("devices", "several"), [([2], False), ("2,", False), (1, False), ([0, 2], True), (-1, True)])
def test_only_several_devices_mean_ddp(devices, several, four_gpus):
    strategy = make_trainer({"devices": devices}).strategy
    assert isinstance(strategy, DDPStrategy) == several
    assert not several or strategy._ddp_kwargs["find_unused_parameters"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, [[0], [1], [2]]), ({"devices": [3, 1]}, [[3], [1], [3]]), ({"accelerator": "cpu", "devices": 2}, [1, 1, 1])],
)
def test_each_worker_gets_one_of_the_named_devices(settings, expected, four_gpus):
    assert [one_device(settings, worker) for worker in range(3)] == expected


def test_ranks_with_different_models_are_refused():
    def set_up(head, checksums):
        world = SimpleNamespace(gather=lambda mine: checksums.append(mine) or checksums)
        module = SimpleNamespace(network=SimpleNamespace(head=head), world=world)
        SameModelCallback().setup(SimpleNamespace(world_size=2), module, "test")

    head, checksums = torch.nn.Linear(2, 2), []
    set_up(head, checksums)
    set_up(head, checksums)
    with pytest.raises(InputError, match="different checkpoints"):
        set_up(torch.nn.Linear(2, 2), checksums)


def test_mixed_precision_clips_gradients(cli):
    trainer = ["--trainer.precision", "bf16-mixed", "--trainer.gradient_clip_val", 1, "--trainer.max_epochs", 1]
    fitted = cli("fit", "--data.path", write_tables("data", train=30), "--config", "head/linear", *trainer)
    assert fitted["metrics"]["train/loss"] < 1


def exhaust_cuda():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total capacity of 8 GiB")


@pytest.mark.parametrize(
    ("allocate", "said"),
    [
        (lambda: torch.empty(2**50), "of memory .* another 4,194,304.0 GiB"),
        (lambda: np.empty((2**25, 2**25), np.float32), r"4,194,304.0 GiB .* shape \(33554432, 33554432\)"),
        (lambda: pa.allocate_buffer(2**52), "4,194,304.0 GiB"),
        (exhaust_cuda, "of GPU memory .* another 20.0 MiB"),
    ],
    ids=["torch", "numpy", "arrow", "cuda"],
)
def test_a_failed_allocation_names_its_size(allocate, said):
    with pytest.raises(InputError, match=said), memory_errors_explained():
        allocate()
    with pytest.raises(RuntimeError, match="size"), memory_errors_explained():
        torch.ones(2) + torch.ones(3)


def test_running_out_of_memory_names_the_work(cli, refusal, monkeypatch):
    checkpoint = cli("fit", "--data.path", write_tables("data", train=30), *CHEAP)["checkpoint"]
    monkeypatch.setattr("nystrom.heads.Prototypes.create", lambda *_: torch.empty(2**50))
    assert "out of memory for the head's landmarks" in refusal("fit", "--data.path", "data", *CHEAP)
    monkeypatch.setattr(torch, "load", lambda *_, **__: torch.empty(2**50))
    assert "out of memory for the checkpoint" in refusal("test", "--ckpt_path", checkpoint)
