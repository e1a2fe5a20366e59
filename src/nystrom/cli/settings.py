"""From ``--config`` and dotted flags to one checked config, through LightningCLI's parser."""

import math
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import yaml
from jsonargparse import set_parsing_settings
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from nystrom.cli.terminal import quiet_lightning
from nystrom.core.errors import InputError
from nystrom.core.spec import PUBLIC, find_class
from nystrom.training import DataModule, KernelModule
from nystrom.workflows.configs import Config, with_value
from nystrom.workflows.configs.checks import LIGHTNING_PARTS, check_names
from nystrom.workflows.configs.merging import SECTIONS
from nystrom.workflows.trainers import DEFAULTS

_ADVICE = "See `nystrom fit --help`."


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if denied := re.search(r"(?:Importing|class_path) '([^']+)' is (?:not allowed|outside)", message):
            find_class(denied[1])
        # The parsers of nested classes fail one after another, and each quotes the last.
        lines = [line.strip(" -.") for line in message.partition(_ADVICE)[0].splitlines()]
        causes = [line for line in lines if line.startswith(("Parser key", "Expected", "Option", "Unrecognized"))]
        shown = ". ".join(dict.fromkeys(causes[-3:] or lines)).replace(":.", ":")[:400]
        raise InputError(f"{shown}. {_ADVICE}")


class _Reader(LightningCLI):
    """LightningCLI as far as its parsed config. Building is left to ``core.spec``, which guards imports."""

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
    _check_flags(config, flags, allow_import)
    # The parser also takes a bare string for a class, and would import it.
    trusted = [*(f"nystrom.{package}" for package in PUBLIC), *LIGHTNING_PARTS, "lightning.fabric.plugins"]
    set_parsing_settings(import_path_denylist=["*"], import_path_allowlist=[*trusted, *allow_import])
    # Quoted throughout, so that the parser's own YAML dialect retypes nothing.
    text = yaml.safe_dump(config, default_style='"', default_flow_style=True, sort_keys=False, width=math.inf)
    reader = _Reader(
        KernelModule,
        DataModule,
        args=["--config", text, *flags],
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


def _check_flags(config: Config, flags: Sequence[str], allow_import: Sequence[str]) -> None:
    """Name the nearest setting for a misspelt flag, unless it belongs to a class that another flag chooses."""
    keys = [flag[2:].partition("=")[0].removesuffix("+") for flag in flags if flag.startswith("--")]
    keys = [key.replace(".init_args", "").removesuffix(".class_path") for key in keys]
    for key in keys:
        section, _, rest = key.partition(".")
        chosen = any(key.startswith(f"{other}.") for other in keys)
        if section in SECTIONS and rest and not chosen and not key.endswith(".help"):
            check_names(with_value(config, key, None), allow_import)
