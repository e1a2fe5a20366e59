"""Refusals that need no slow import."""

from argparse import ArgumentError, ArgumentParser
from collections.abc import Sequence
from contextlib import suppress

from nystrom.core.files import existing_data, names_a_run, require_checkpoint_file
from nystrom.workflows.configs import find_config


def refuse_missing_files(arguments: Sequence[str]) -> None:
    """Refuse a config, a checkpoint or data that is not there. Any other fault is left to the command's own parser."""
    if any(
        each == "-h" or each.partition("=")[0].endswith(("--help", ".help", "--print_config")) for each in arguments
    ):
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
        if is_plain_path(options.data):
            existing_data(options.data)


def is_plain_path(text: str | None) -> bool:
    """Whether a setting's value is a path as it stands, and nothing that YAML would read otherwise."""
    return bool(text) and text not in ("null", "Null", "NULL", "~") and str(text)[0] not in "'\""
