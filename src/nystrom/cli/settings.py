"""From ``--config`` and dotted flags to one checked config, through LightningCLI's parser."""

import json
from collections.abc import Sequence
from typing import Any, NoReturn

import yaml
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from nystrom.cli.terminal import quiet_lightning
from nystrom.core.errors import InputError
from nystrom.training import DataModule, KernelModule
from nystrom.training.config import SECTIONS, Config, check_names, with_value
from nystrom.training.trainers import DEFAULTS


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        lines = [line.strip(" -") for line in message.splitlines()]
        causes = [line for line in lines if line.startswith(("Parser key", "Expected", "Option", "Unrecognized"))]
        shown = ". ".join(dict.fromkeys(causes[-3:] or lines)).replace(":.", ":")[:400]
        raise InputError(f"{shown}. See `nystrom fit --help`.")


class _Reader(LightningCLI):
    """LightningCLI as far as its parsed config. Building is left to ``nystrom.training``, which guards imports."""

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_args(args)

    def _set_seed(self) -> None:
        pass

    def instantiate_classes(self) -> None:
        pass


def resolve(command: str, config: Config, flags: Sequence[str], allow_import: Sequence[str], about: str = "") -> Config:
    """Return ``config`` under ``flags``, with types checked. ``--help`` and ``--print_config`` print and exit."""
    quiet_lightning()
    check_names(config, allow_import)
    for flag in flags:
        key = flag.removeprefix("--").partition("=")[0].removesuffix("+")
        if flag.startswith("--") and key not in ("help", "print_config") and not key.endswith(".help"):
            _check_flag(config, key, allow_import)
    reader = _Reader(
        KernelModule,
        DataModule,
        args=["--config", json.dumps(config).replace("NaN", ".nan").replace("Infinity", ".inf"), *flags],
        run=False,
        trainer_defaults=DEFAULTS,
        seed_everything_default=0,
        auto_configure_optimizers=False,
        load_from_checkpoint_support=False,
        parser_class=_Parser,
        parser_kwargs={"prog": f"nystrom {command}", "description": about, "dump_header": None},
    )
    resolved = yaml.safe_load(reader.parser.dump(reader.config, skip_none=False, format="yaml"))
    defaults = reader.parser.get_defaults()["trainer"]
    resolved["trainer"] = {key: value for key, value in resolved["trainer"].items() if value != defaults[key]}
    check_names(resolved, allow_import)
    return resolved


def _check_flag(config: Config, key: str, allow_import: Sequence[str]) -> None:
    """Name the nearest setting for a misspelt flag. Deeper keys may belong to a class that another flag chooses."""
    section, _, rest = key.partition(".")
    if section not in SECTIONS:
        check_names({section: None})
    elif rest:
        check_names(with_value(config, f"{section}.{rest.partition('.')[0]}", None), allow_import)
