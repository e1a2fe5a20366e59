"""Writes the files in ``format4/``. Run it only at the commit that ends format 4: later code would pin nothing.

python -m tests.released.make_format4
"""

from pathlib import Path

import nystrom
from nystrom.backbones import Text
from tests.released.make_format2 import head, table, write
from tests.texts.conftest import TOPICS, write_encoder

OUTPUT = Path(__file__).absolute().with_name("format4") / "models.tar.xz"


def rows(count, seed):
    """A column with a unit, and one of weights."""
    return table(count, seed).assign(
        mass=[f"{row % 17}.5 kg" for row in range(count)], visits=lambda x: 1 + x.index % 3
    )


def models():
    train, backbone = rows(120, 0), Text(str(write_encoder(Path("encoder"), 16)))
    plain = train[["mass", "size", "waited", "visits", "churned"]]
    yield "weighted", nystrom.fit(plain, "churned", weight="visits", head=head("head/table_fast"))
    yield "named", nystrom.fit(train[["text"]], class_names=TOPICS, backbone=backbone, head=head("head/nystrom"))


if __name__ == "__main__":
    write(OUTPUT, rows(12, 1), models(), lambda _: {"probabilities": True})
