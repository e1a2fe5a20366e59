"""Writes the files in ``format2/``. Run it only at the commit that ends format 2: later code would pin nothing.

python -m tests.released.make_format2
"""

import io
import tarfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import nystrom
from nystrom.backbones import Text
from nystrom.workflows.configs import read_config, with_value
from tests.samples import customers, shrunk
from tests.texts.conftest import sentences, write_encoder

OUTPUT = Path(__file__).absolute().with_name("format2") / "models.tar.xz"
QUESTION = {"coverage": 0.8, "novelty": True, "explain": 2}


def table(count, seed):
    """Every kind of column, with gaps and a wild cell."""
    rows, random = customers(count, seed), np.random.default_rng(seed)
    rows["since"] = (np.datetime64("2020-01-01") + random.integers(0, 1500, count)).astype(str)
    rows["waited"] = [f"{minutes} min" for minutes in random.integers(1, 300, count)]
    rows.loc[::7, ["size", "plan"]], rows.loc[1, "noise"] = None, 9999
    return rows.join(sentences(count, seed)).assign(tags=lambda rows: rows.label + "|" + rows.churned)


def head(name, **settings):
    config = {"head": shrunk(read_config(name)["model"]["head"])}
    for key, value in settings.items():
        config = with_value(config, f"head.{key}", value)
    return config["head"]


def models():
    train, churn = (
        table(120, 0).drop(columns=["text", "label", "tags"]),
        {"target": "churned", "drop": "price", "id": "customer"},
    )
    sizes = {"max_exact_rows": 60, "leaf_rows": 50}
    leaves = {f"head.members.{member}.{key}": size for member in (0, 1) for key, size in sizes.items()}
    yield "table", nystrom.fit(train, head=head("head/table"), **churn)
    yield "leaves", nystrom.fit(train, "price", drop="churned", head=head("head/table", **leaves))
    yield "compact", nystrom.fit(train, head=head("head/table_compact"), **churn)
    yield "projected", nystrom.fit(train, head=head("head/projected"), **churn)
    yield "guessed", nystrom.fit(train, head=head("head/nystrom"), shots=10, rest_unlabeled=True, **churn)
    backbone, mixed = Text(str(write_encoder(Path("encoder"), 16))), table(120, 0)[["text", "size", "tags"]]
    yield "mixed", nystrom.fit(mixed, "tags", task="multilabel", backbone=backbone, head=head("head/table"))


def write(output, new, models, question):
    """Pin each model with its answers for the new rows."""
    output.parent.mkdir(exist_ok=True)
    with TemporaryDirectory() as folder, chdir(folder), tarfile.open(output, "w:xz") as archive:
        new.to_csv("new.csv", index=False)
        for name, model in models:
            checkpoint = torch.load(model.save(f"{name}.ckpt"))
            checkpoint["nystrom"] |= {"data_path": None, "project": None}
            torch.save(checkpoint, f"{name}.ckpt")
            model.predict("new.csv", **question(name)).to_csv(f"{name}.csv", index=False)
        for path in sorted(Path().glob("*.*")):
            entry = tarfile.TarInfo(path.name)
            entry.size = path.stat().st_size
            archive.addfile(entry, io.BytesIO(path.read_bytes()))


if __name__ == "__main__":
    write(OUTPUT, table(12, 1), models(), lambda _: QUESTION)
