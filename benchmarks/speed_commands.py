"""The rows for whole commands, each in a process of its own."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from speed_timing import Row, race

TRAINING_ROWS, NEW_ROWS = 1800, 100
PEER = '`python -c "import torch"`'


def commands(data: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:

        def python(*arguments: str, code: int = 0) -> None:
            done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode != code:
                raise SystemExit(done.stderr)

        rows = pd.read_csv(next((data / "tables" / "churn").glob("train.csv*")))
        rows[:TRAINING_ROWS].to_csv(Path(folder, "train.csv"), index=False)
        rows[-NEW_ROWS:].to_csv(Path(folder, "new.csv"), index=False)
        nystrom, peers = partial(python, "-m", "nystrom"), {PEER: partial(python, "-c", "import torch")}
        for config in ("head/adaptive_nystrom", "head/table_compact", "head/table_balanced"):
            before = set(Path(folder).rglob("*.ckpt"))
            nystrom("fit", "--data.path", "train.csv", "--config", config)
            sizes = {path.name: path.stat().st_size for path in set(Path(folder).rglob("*.ckpt")) - before}
            notes = f"The resumable one has {sizes['last.ckpt'] / 1e6:.2f} MB" if "last.ckpt" in sizes else ""
            work = f"`best.ckpt`, `{config}`, {TRAINING_ROWS:,} rows"
            yield Row(work, f"{sizes['best.ckpt'] / 1e6:.2f} MB", notes=notes)
        predict = partial(nystrom, "predict", "--ckpt_path", "latest", "--data.path", "new.csv")
        for work, run in (
            (f"`nystrom predict`, {NEW_ROWS} rows", predict),
            ("Refusing a missing file", partial(nystrom, "fit", "--data.path", "missing.csv", code=2)),
        ):
            times = race(run, peers, 5)._replace(compilation=0)
            yield times.row(work, PEER, f"{times.ours / times.peers[PEER]:.2f}× its time")
