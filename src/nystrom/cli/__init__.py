"""The ``nystrom`` command. Nothing slow is imported until a subcommand needs it."""

import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from nystrom import __version__
from nystrom.cli.help import FIT_HELP
from nystrom.core.errors import nearest

__all__ = ["main"]

#: Each command's module, which has ``main(command, arguments)``, and its line of help.
COMMANDS = {
    "fit": ("fit", "Train a model, or resume a run"),
    "validate": ("evaluate", "Score a checkpoint on the validation rows"),
    "test": ("evaluate", "Score a checkpoint on the test rows"),
    "predict": ("predict", "Write predictions for new rows or images"),
    "report": ("report", "Write a page on how good a model is, and why"),
    "tune": ("tune", "Search for better settings with Optuna"),
    "compare": ("compare", "Compare heads on the same splits, and write a report"),
    "suggest": ("suggest", "List the unlabelled rows most worth labelling"),
    "export": ("export", "Export a checkpoint to ONNX or torch.export"),
    "ui": ("ui", "Browse the runs in MLflow"),
}
USAGE = """usage: nystrom COMMAND [OPTIONS]

Kernel heads on neural backbones.

commands:
{commands}

Start with `nystrom fit --data.path FOLDER_OR_TABLE`. `nystrom COMMAND --help` lists a command's options."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. Bad input ends in one line on stderr and a SystemExit that is not zero."""
    command, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE.format(commands="\n".join(f"  {name:<10}{text}" for name, (_, text) in COMMANDS.items())))
    elif command == "--version":
        print(f"nystrom {__version__}")
    elif command == "fit" and {"-h", "--help"} & set(rest):
        print(FIT_HELP)
        raise SystemExit(0)
    elif command not in COMMANDS:
        print(f"Error: there is no command {command!r}. {nearest(command, COMMANDS)}", file=sys.stderr)
        raise SystemExit(2)
    else:
        from nystrom.cli.request import refuse_missing_files
        from nystrom.cli.terminal import terminal

        with terminal():
            refuse_missing_files(rest)
            importlib.import_module(f"nystrom.cli.{COMMANDS[command][0]}").main(command, rest)


def run() -> NoReturn:
    """The console script."""
    # Imports create a million objects, which the collector would otherwise walk again and again.
    gc.set_threshold(100_000)
    # Libraries read these when they are imported.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    main()
    gc.freeze()
    raise SystemExit(0)
