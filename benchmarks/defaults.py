"""Accuracy and wall time of `nystrom fit --data.path P` with no config, as a user runs it.

Usage: python benchmarks/defaults.py DATA_DIR [NAME...]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NAMES = ["usps.npz", "letter", "a9a", "cifar100-vgg19.npz", "cifar100-dinov2.npz", "mnist", "animals"]


def nystrom(*arguments: object) -> tuple[dict[str, float], float]:
    """Run a command, and return its metrics and seconds."""
    with tempfile.TemporaryDirectory() as folder:
        results, began = Path(folder, "results.json"), time.perf_counter()
        command = [sys.executable, "-m", "nystrom", *map(str, arguments), "--results", str(results)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(results.read_text())["metrics"], time.perf_counter() - began


def main() -> None:
    folder, names = Path(sys.argv[1]), sys.argv[2:] or NAMES
    print("| Data | Test accuracy | Calibration error | Stored numbers | Whole command |\n|---|---:|---:|---:|---:|")
    for name in names:
        fitted, seconds = nystrom("fit", "--data.path", folder / name)
        tested, _ = nystrom("test", "--ckpt_path", "latest")
        scores = f"{100 * tested['test/accuracy']:.2f} | {100 * tested['test/calibration_error']:.1f}"
        print(f"| `{name}` | {scores} | {fitted['head/stored_numbers']:,} | {seconds:.0f} s |", flush=True)


if __name__ == "__main__":
    main()
