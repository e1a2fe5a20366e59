"""What was fitted under transformers 4.56 answers as before. Never change or remove the files in ``transformers4/``."""

import tarfile

import pandas as pd
import pytest
import torch

import nystrom
from tests.data.checks import refused
from tests.released.make_transformers import OUTPUT, PHOTO_MODELS, QUESTION, VERSION


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with tarfile.open(OUTPUT) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("transformers4"), filter="data")
    return folder


@pytest.mark.parametrize("name", [*PHOTO_MODELS, "bert"])
def test_a_checkpoint_answers_as_before_also_when_saved_again(folder, tmp_path, name):
    stored = pd.read_csv(folder / f"{name}.csv").drop(columns="id")
    model = nystrom.load(folder / f"{name}.ckpt")
    for each in (model, nystrom.load(model.save(tmp_path / "again.ckpt"))):
        found = each.predict(folder / "new.csv", **QUESTION)[list(stored)]
        pd.testing.assert_frame_equal(found, stored, check_dtype=False, rtol=1e-3, atol=1e-5)


def test_weights_that_cannot_be_converted_name_the_version_to_install(folder, tmp_path):
    checkpoint = torch.load(folder / "dinov2.ckpt")
    state = checkpoint["state_dict"]
    checkpoint["state_dict"] = {key.replace(".query.", ".unheard_of."): value for key, value in state.items()}
    torch.save(checkpoint, tmp_path / "other.ckpt")
    with refused(f"cannot load the stored HuggingFace backbone.*Install transformers=={VERSION} "):
        nystrom.load(tmp_path / "other.ckpt")
