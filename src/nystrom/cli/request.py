"""The arguments that ``fit``, ``validate``, ``test`` and ``predict`` share."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nystrom.cli import COMMANDS
from nystrom.cli.settings import resolve
from nystrom.cli.terminal import Parser, check_output, short_path
from nystrom.core.errors import InputError
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config, leave_head_open, stack, with_value

log = logging.getLogger("nystrom")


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
        return _has_flag(self.flags, "--data.path") or self.config["data"]["path"] != stored

    def check_output(self, output: str | None) -> None:
        """Refuse an output that would replace one of the command's inputs."""
        stored = [self.saved.path, self.saved.config["data"].get("path")] if self.saved else []
        check_output(output, self.config["data"]["path"], self.config["data"]["labels"], *self.options.config, *stored)


def make_parser(command: str) -> Parser:
    parser = Parser(command, COMMANDS[command][1] + ".")
    parser.add_config_flags()
    parser.epilog = None
    parser.add_argument("--ckpt_path", help='A checkpoint file, a run id or "latest". With fit, it resumes.')
    return parser


def parse_request(command: str, parser: Parser, arguments: Sequence[str]) -> Request:
    """Stack the checkpoint's config, the ``--config`` files and the flags. ``--help`` prints and exits."""
    if {"-h", "--help"} & set(arguments):
        print(parser.format_help() + "\nSettings, which a config file may hold too:\n")
        resolve(command, {}, ["--help"], ())
    options, flags = parser.parse_known_args(arguments)
    if not options.ckpt_path:
        config = leave_head_open(stack(options.config), options.config, flags)
        return Request(options, flags, resolve(command, config, flags, options.allow_import), None)
    resume = command == "fit"
    saved = LoadedCheckpoint.find(options.ckpt_path, resume=resume)
    # How a model was trained says nothing of the machine that uses it.
    trainer, cut = saved.trainer_settings(options.allow_import) if resume else ({}, [])
    config = resolve(command, stack(options.config, {**saved.config, "trainer": trainer}), flags, options.allow_import)
    stored = saved.config["data"]
    other_data = config["data"]["path"] != stored.get("path")
    if (
        other_data
        and not resume
        and config["data"]["labels"] == stored.get("labels")
        and not _has_flag(flags, "--data.labels")
    ):
        # The ids of the fit's labels mean other rows in other data.
        config = with_value(config, "data.labels", None)
    for key in cut:
        if config["trainer"].get(key) == trainer.get(key):
            log.info("The checkpoint's trainer.%s is left out. Give it again, or its package with --allow_import.", key)
    if (path := config["data"]["path"]) and path == saved.config["data"].get("path"):
        log.info("Reading %s.", short_path(Path(path)))
    return Request(options, flags, config, saved)


def _has_flag(flags: Sequence[str], name: str) -> bool:
    return any(flag.partition("=")[0] == name for flag in flags)
