"""The arguments that ``fit``, ``validate``, ``test`` and ``predict`` share."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass

from nystrom.cli import COMMANDS
from nystrom.cli.settings import resolve
from nystrom.cli.terminal import Parser, check_output
from nystrom.core.errors import InputError
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config, leave_head_open, stack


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

    def check_output(self, output: str | None) -> None:
        """Refuse an output that would replace one of the command's inputs."""
        stored = [self.saved.path, self.saved.config["data"].get("path")] if self.saved else []
        check_output(output, self.config["data"]["path"], *self.options.config, *stored)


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
    saved = LoadedCheckpoint.find(options.ckpt_path, resume=command == "fit") if options.ckpt_path else None
    base = saved.config if saved else None
    if base and command != "fit":
        # How a model was trained says nothing of the machine that uses it.
        base = {**base, "trainer": {}}
    config = stack(options.config, base)
    config = config if saved else leave_head_open(config, options.config, flags)
    return Request(options, flags, resolve(command, config, flags, options.allow_import), saved)
