"""Time the fast paths beside their peers, and print one Markdown table.

    python benchmarks/speed.py DATA_DIR [--only chi2 usps] [--threads 1]

DATA_DIR holds ``mnist``, ``letter``, ``usps.npz``, ``tables``, ``animals`` and ``text``.
Some peers are optional: ``pip install fht-cpu pyfwht``.
"""

import argparse
import os
import platform
import tempfile
from functools import partial
from pathlib import Path

import speed_commands
import speed_few_labels as few_labels
import speed_models as models
import speed_ops as ops
import torch
from speed_timing import Row, threads

WORK = {
    "chi2": ops.chi2,
    "ridge-1000": partial(models.ridge, landmarks=1000),
    "ridge-4000": partial(models.ridge, landmarks=4000),
    "hadamard": ops.hadamard_rows,
    "haar": ops.haar_products,
    "letter": models.letter,
    "usps": models.usps,
    "commands": speed_commands.commands,
    "photos": few_labels.photos,
    "texts": few_labels.texts,
    "spreading": few_labels.spreading,
    "gpu-chi2": ops.gpu_chi2,
    "gpu-haar": ops.gpu_products,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda text: Path(text).absolute(), metavar="DATA_DIR")
    parser.add_argument("--only", nargs="+", choices=WORK, default=list(WORK), help="the rows to run")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="for us and every peer")
    options = parser.parse_args()

    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"{platform.machine()}, threads: {options.threads}, {gpu}, torch {torch.__version__}\n")
    print("| Work | Ours | Peer | Speed-up | Compilation | Notes |\n" + "|---" * len(Row._fields) + "|")
    with tempfile.TemporaryDirectory() as empty, threads(options.threads):
        # With an empty cache, the first call of each kernel shows what a new installation pays.
        os.environ["NUMBA_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = empty
        for name in options.only:
            for row in WORK[name](options.data):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
