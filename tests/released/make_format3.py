"""Writes the files in ``format3/``. Run it only at the commit that ends format 3: later code would pin nothing.

python -m tests.released.make_format3
"""

from pathlib import Path

import nystrom
from nystrom.backbones import Text
from tests.released.make_format2 import head, table, write
from tests.texts.conftest import write_encoder

OUTPUT = Path(__file__).absolute().with_name("format3") / "models.tar.xz"


def rows(count, seed):
    """Every kind of column, with a large category."""
    return table(count, seed).assign(shop=[f"shop {row % 40}" for row in range(count)], years=lambda x: 1 + x.index % 3)


def question(name):
    return {"coverage": 0.8, "contributions": True} | ({} if name == "classes" else {"quantiles": [0.2, 0.5]})


def models():
    train = rows(200, 0).drop(columns=["text", "label", "tags", "customer"])
    yield "classes", nystrom.fit(train, "churned", drop="price", head=head("head/table_balanced"))
    yield "trend", nystrom.fit(train, "price", time="since", head=head("head/table_fast"))
    yield "counts", nystrom.fit(train, "calls", objective="poisson", exposure="years", head=head("head/table_fast"))
    backbone, mixed = Text(str(write_encoder(Path("encoder"), 16))), rows(120, 0)[["text", "size", "price"]]
    yield "mixed", nystrom.fit(mixed, "price", objective="gamma", backbone=backbone, head=head("head/table_fast"))


if __name__ == "__main__":
    write(OUTPUT, rows(12, 1), models(), question)
