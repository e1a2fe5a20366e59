"""What the user sees: notices, bars, one-line errors and summaries."""

import argparse
import json
import logging
import os
import shlex
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from rich.console import Console

from nystrom.core.errors import InputError, nearest
from nystrom.core.files import replacing
from nystrom.core.memory import OutOfMemory, memory_errors_explained
from nystrom.core.messages import redact, shown
from nystrom.core.progress import show_progress
from nystrom.core.signals import Interrupted, interruptible
from nystrom.workflows.configs.merging import TOP_KEYS

#: How the flags begin that the parser of settings reads.
SETTINGS_FLAGS = tuple(f"--{name}" for name in (*TOP_KEYS, "print_config"))
#: Libraries whose errors come from the state of a disk, a database or a server.
STORAGE = ("mlflow", "sqlalchemy", "sqlite3", "psycopg2")


class _Levels(argparse.Action):
    """Takes a list with or without its brackets, commas and quotes."""

    def __call__(self, parser: Any, namespace: Any, words: Any, flag: Any = None) -> None:
        try:
            namespace.quantiles = list(map(float, " ".join(words).strip("[] ").replace(",", " ").split()))
        except ValueError:
            raise InputError(f"--quantiles is {' '.join(words)}. Give probabilities, such as '[0.1, 0.9]'.") from None


class Parser(argparse.ArgumentParser):
    """Reports a wrong flag like any other bad input."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"nystrom {command}", description=description, allow_abbrev=False)

    def add_quantiles_flag(self) -> None:
        self.add_argument(
            "--quantiles", nargs="+", action=_Levels, metavar="LEVEL", help="Add quantiles, such as '[0.1, 0.9]'."
        )

    def add_import_flag(self) -> None:
        self.add_argument(
            "--allow_import",
            action="append",
            type=_importable,
            default=[],
            metavar="PACKAGE",
            help="Let class_path name this package, or this module of the current folder.",
        )

    def add_config_flags(self) -> None:
        """Add the flags that must be known before any config is read."""
        self.add_argument("-c", "--config", action="append", default=[], help="A file, or a shipped name. They stack.")
        self.add_import_flag()
        self.epilog = "Settings such as --data.path are flags too; `nystrom fit --help_all` lists them."

    def add_switch(self, flag: str, about: str, default: bool | None = False) -> None:
        """Add a flag that takes true or false, as settings do, and means true by itself."""
        self.add_argument(flag, type=_truth, nargs="?", const=True, default=default, metavar="true|false", help=about)

    def add_results_flag(self) -> None:
        self.add_argument("--results", help="Also write the run id, the checkpoint and the metrics to this JSON file.")

    def parse_with_settings(self, arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
        """Return the command's own options, and the flags of settings. Refuse what is neither."""
        options, flags = self.parse_known_args(arguments)
        if flags and not flags[0].startswith("-"):
            self.error(f"{flags[0]!r} follows no flag. Data is named by --data.path")
        own = [flag for action in self._actions for flag in action.option_strings if flag.startswith("--")]
        for flag in (each.partition("=")[0] for each in flags if each.startswith("--")):
            if flag.partition(".")[0] not in SETTINGS_FLAGS:
                raise InputError(
                    f"{self.prog} has no flag {flag}. {nearest(flag, {*own, *SETTINGS_FLAGS, '--data.path'})}"
                )
        return options, flags

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() == "true"


def _importable(name: str) -> str:
    if not all(part.isidentifier() for part in name.split(".")) or name.startswith("jsonargparse"):
        raise argparse.ArgumentTypeError(f"{name!r} cannot be allowed; give a name as after `import`")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return name


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(redact(record.getMessage()), file=sys.stderr)


@contextmanager
def terminal() -> Iterator[None]:
    """Show our notices and bars, hide other libraries' routine talk, and end failures in one line."""
    main = all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))
    log, handler = logging.getLogger("nystrom"), _Notices()
    log.addHandler(handler)
    log.setLevel(logging.INFO if main else logging.ERROR)
    show_progress(Console(stderr=True) if main else None)
    try:
        with warnings.catch_warnings(), interruptible(), memory_errors_explained():
            if not sys.warnoptions:
                warnings.simplefilter("ignore")
            yield
    except Interrupted as stop:
        _fail(f"Stopped by {stop}. " + " ".join(getattr(stop, "__notes__", ())), stop.exit_code)
    except InputError as error:
        _fail(f"Error: {error}", 1 if isinstance(error, OutOfMemory) else 2)
    except Exception as error:
        if _is_lightnings_refusal(error):
            _fail(f"Error: {error} Change the --trainer settings.", 2)
        if not isinstance(error, OSError) and type(error).__module__.partition(".")[0] not in STORAGE:
            raise
        cause = (str(error).splitlines() or [type(error).__name__])[0][:400]
        _fail(f"Error: {cause}. Check free space, permissions, and any server that holds the runs.", 1)
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        show_progress(None)


def _is_lightnings_refusal(error: Exception) -> bool:
    raiser = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][-1].f_globals.get("__name__", "")
    checked = type(error) is ValueError and raiser.startswith("lightning.")
    return checked or type(error).__name__ == "MisconfigurationException"


def quiet_lightning() -> None:
    """Hide Lightning's tips and device lists. Call it after the import, which resets the levels."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric", "torch"):
        logging.getLogger(name).setLevel(logging.ERROR)


def _fail(message: str, code: int) -> NoReturn:
    print(redact(" ".join(message.split())), file=sys.stderr)
    raise SystemExit(code) from None


def check_output(output: str | Path | None, *inputs: str | Path | None) -> None:
    """Refuse to write over a folder, one of the input files, or a split or part of an input folder."""
    from nystrom.data.formats.discovery import table_parts
    from nystrom.data.formats.raw import split_named

    if output is None or not (target := Path(output).resolve()).exists():
        return
    if target.is_dir():
        raise InputError(f"{output} is a folder. Give the name of a file to write.")
    for source in (Path(given).resolve() for given in inputs if given):
        inside = source in target.parents and split_named(target.relative_to(source).parts[0].partition(".")[0])
        if inside or target == source or (source in target.parents and target in table_parts(source)):
            raise InputError(f"Writing {output} would overwrite an input. Choose another name.")


def short_path(path: Path) -> str:
    """Return a path from the current folder if it is inside it, quoted for a shell."""
    path = path.absolute()
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))


def print_summary(title: str, metrics: Mapping[str, float], **lines: object) -> None:
    """Print a title, then one aligned line for each metric and each further keyword."""
    rows = {name: shown(name, value) for name, value in metrics.items()} | lines
    width = max(map(len, rows), default=0)
    print(title)
    for name, value in rows.items():
        print(f"  {name:<{width}}  " + str(value).replace("\n", "\n" + " " * (width + 4)))


def write_results(path: str | None, run_id: str | None, checkpoint: Path | None, **entries: Any) -> None:
    """Write the JSON of ``--results``, if it was asked for."""
    if path:
        results = {"run_id": run_id, "checkpoint": checkpoint and str(checkpoint), **entries}
        with replacing(path) as draft:
            draft.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
