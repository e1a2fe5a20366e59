"""Run by each rank: several commands in one process group, keeping every rank's weights."""

import json
import os
import sys
from pathlib import Path

import torch

from nystrom.cli import fit as command
from nystrom.cli import main
from nystrom.fitting.encoder import Encoder
from nystrom.workflows import fit as workflow

RANK, fit, encode, encoded = os.environ["RANK"], command.fit, Encoder.__call__, []


def fit_and_keep(*args, **kwargs):
    outcome = fit(*args, **kwargs)
    kept = {
        "state": outcome.feed.network.state_dict(),
        "steps": (getattr(outcome.data, "own", None) or outcome.data).trainer.global_step,
        "encoded": sum(encoded),
    }
    torch.save(kept, f"{name}{RANK}.pt")
    return outcome


command.fit = fit_and_keep
# Pictures take as long as these fits, and have tests of their own.
workflow._record_model = lambda *_: None
Encoder.__call__ = lambda self, x: encoded.append(len(x)) or encode(self, x)
for name, arguments in json.loads(Path(sys.argv[1]).read_text()).items():
    encoded.clear()
    main([*arguments, *(["--results", f"{name}.json"] if arguments[0] != "predict" else [])])
    torch.distributed.barrier()
