"""The arguments that ``fit``, ``validate``, ``test`` and ``predict`` share."""

from __future__ import annotations

from argparse import ArgumentError, ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from nystrom.cli import COMMANDS
from nystrom.cli.terminal import Parser, check_output, short_path
from nystrom.core.errors import InputError
from nystrom.core.files import existing_data, names_a_run, require_checkpoint_file
from nystrom.core.messages import notice
from nystrom.workflows.configs import Config, find_config, leave_head_open, stack, with_value

if TYPE_CHECKING:
    from nystrom.workflows.checkpoints import LoadedCheckpoint


_FIT_SETTINGS = (
    "Most fits need only --data.path, and --data.target for a table. The --data settings come last below. Those of "
    "--trainer are described in Lightning's words, but without --trainer.max_epochs the fit chooses its own length."
)
_SETTINGS = (
    "--data.path names the data; left out, it is that of the fit. --trainer.devices and the other settings that "
    "`nystrom fit --help_all` lists are flags too."
)


@dataclass(frozen=True)
class Request:
    """A parsed command line: its own options, the settings' flags, the whole config, and any checkpoint."""

    options: Namespace
    flags: Sequence[str]
    config: Config
    saved: LoadedCheckpoint | None

    def require_checkpoint(self, command: str) -> LoadedCheckpoint:
        if self.saved is None:
            raise InputError(f"{command} needs a trained model. Add --ckpt_path with a file, a run id or `latest`.")
        return self.saved

    @property
    def names_data(self) -> bool:
        """Whether the data was named for this command, and is not just the checkpoint's."""
        stored = self.saved.config["data"].get("path") if self.saved else None
        return _has_flag(self.flags, "--data.path") or self.config["data"].get("path") != stored

    def check_output(self, output: str | None) -> None:
        """Refuse an output that would replace one of the command's inputs."""
        stored = [self.saved.path, self.saved.config["data"].get("path")] if self.saved else []
        check_output(
            output, self.config["data"].get("path"), self.config["data"].get("labels"), *self.options.config, *stored
        )


def refuse_missing_files(arguments: Sequence[str]) -> None:
    """Refuse a config, a checkpoint or data that is not there, before any slow import."""
    names = [each.partition("=")[0] for each in arguments]
    if any(name == "-h" or name.endswith(("--help", "--help_all", ".help", "--print_config")) for name in names):
        return
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    parser.add_argument("--ckpt_path")
    parser.add_argument("--data.path", dest="data")
    with suppress(ArgumentError, OSError):
        options = parser.parse_known_args(arguments)[0]
        if options.ckpt_path and not names_a_run(options.ckpt_path):
            require_checkpoint_file(options.ckpt_path)
        for name in options.config:
            find_config(name)
        if _is_plain_path(options.data):
            existing_data(options.data)


def _is_plain_path(text: str | None) -> bool:
    """Whether a setting's value is a path as it stands, and nothing that YAML would read otherwise."""
    return bool(text) and text not in ("null", "Null", "NULL", "~") and str(text)[0] not in "'\""


def make_parser(command: str) -> Parser:
    parser = Parser(command, COMMANDS[command][1] + ".")
    parser.add_config_flags()
    resumes = " It resumes that fit." if command == "fit" else ""
    parser.add_argument("--ckpt_path", help=f'A checkpoint file, a run id or "latest".{resumes}')
    parser.epilog = _FIT_SETTINGS if command == "fit" else _SETTINGS
    return parser


def parse_request(command: str, parser: Parser, arguments: Sequence[str]) -> Request:
    """Stack the checkpoint's config, the ``--config`` files and the flags. ``--help_all`` prints and exits."""
    if command == "fit" and "--help_all" in arguments:
        print(parser.format_help() + "\nSettings, which a config file may hold too:\n")
        _resolve(command, {}, ["--help"], ())
    options, flags = parser.parse_with_settings(arguments)
    if options.ckpt_path:
        return _over_checkpoint(command, options, flags)
    config = leave_head_open(stack(options.config), options.config, flags)
    return Request(options, flags, _resolve(command, config, flags, options.allow_import), None)


def _over_checkpoint(command: str, options: Namespace, flags: Sequence[str]) -> Request:
    from nystrom.workflows.checkpoints import LoadedCheckpoint

    resume = command == "fit"
    saved = LoadedCheckpoint.find(options.ckpt_path, resume=resume)
    # How a model was trained says nothing of the machine that uses it.
    trainer, cut = saved.trainer_settings(options.allow_import) if resume else ({}, [])
    stored = {**saved.config, "trainer": trainer}
    if "class_path" in stored["data"] and _has_flag(flags, "--data.path", "--data.name"):
        # These flags name data for our own reader, in place of the user's data module.
        stored["data"] = {}
    config = stack(options.config, stored)
    path = _lone_data_path(flags) if flags else config["data"].get("path")
    if command == "predict" and path and not options.config:
        config = with_value(config, "data.path", path)
    else:
        config = _resolve(command, config, flags, options.allow_import)
    if not resume:
        config = without_stale_labels(config, saved, flags)
    for key in cut:
        if config["trainer"].get(key) == trainer.get(key):
            notice(f"The checkpoint's trainer.{key} is left out. Give it again, or its package with --allow_import.")
    if (path := config["data"].get("path")) and path == saved.config["data"].get("path"):
        notice(f"Reading {short_path(Path(path))}.")
    return Request(options, flags, config, saved)


def without_stale_labels(config: Config, saved: LoadedCheckpoint, flags: Sequence[str]) -> Config:
    """Leave the fit's ``--data.labels`` out for other data, where its ids mean other rows."""
    data = config["data"]
    stored = saved.config["data"]
    inherited = data.get("labels") == stored.get("labels") and not _has_flag(flags, "--data.labels")
    paths = {Path(each["path"]).expanduser().resolve() if each.get("path") else None for each in (data, stored)}
    if data.get("labels") and inherited and len(paths) > 1:
        return with_value(config, "data.labels", None)
    return config


def _has_flag(flags: Sequence[str], *names: str) -> bool:
    return any(flag.partition("=")[0] in names for flag in flags)


def _lone_data_path(flags: Sequence[str]) -> str | None:
    """Return the path if the flags give that and nothing else. Checking it needs no parser of settings."""
    words = flags[0].split("=", 1) if len(flags) == 1 else flags
    return words[1] if len(words) == 2 and words[0] == "--data.path" and _is_plain_path(words[1]) else None


def _resolve(command: str, config: Config, flags: Sequence[str], allow_import: Sequence[str]) -> Config:
    # Lightning is slow to import.
    from nystrom.cli.settings import resolve

    return resolve(command, config, flags, allow_import)
