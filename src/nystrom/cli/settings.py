"""From ``--config`` and dotted flags to one checked config, through LightningCLI's parser."""

import math
import os
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

import yaml
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from torch import nn

from nystrom.backbones import Backbone
from nystrom.cli.terminal import quiet_lightning
from nystrom.core.spec import guarded_parsing
from nystrom.data.targets.names import ClassNames
from nystrom.training import DataModule, KernelModule
from nystrom.workflows.configs import Config, parse_yaml, read_config, with_value
from nystrom.workflows.configs.checks import LIGHTNING_PARTS, check_names
from nystrom.workflows.configs.files import parse_class_names
from nystrom.workflows.configs.merging import SECTIONS, names_a_class
from nystrom.workflows.trainers import DEFAULTS

_ABOUT = (
    "A class of nystrom.backbones, or any torch.nn.Module with --allow_import. Left out: none for numbers, frozen "
    "MiniLM for texts, LeNet for small grey images, and frozen DINOv2 for other images."
)


class _Reader(LightningCLI):
    """LightningCLI as far as its parsed config. Building is left to ``core.spec``, as for checkpoints and trials."""

    def __init__(self, command: str, arguments: list[str], *, own_data: bool) -> None:
        self.arguments = arguments
        super().__init__(
            KernelModule,
            None if own_data else DataModule,
            args=arguments,
            run=False,
            trainer_defaults=DEFAULTS,
            seed_everything_default=0,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={
                "prog": f"nystrom {command}",
                "description": "",
                "dump_header": None,
                "exit_on_error": False,
                "conflict_handler": "resolve",
            },
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        # The help lists every subclass that a setting takes, and torch has hundreds.
        # Backbone settles a short name that torch has too, such as Identity.
        bases = Backbone if "--help" in self.arguments else (nn.Module, Backbone)
        model = parser.groups["model"]  # type: ignore[index]
        model.add_subclass_arguments(bases, "model.backbone", as_group=False, fail_untyped=False, help=_ABOUT)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_args(args)

    def _set_seed(self) -> None:
        pass

    def instantiate_classes(self) -> None:
        pass

    def settings(self) -> Config:
        """Return the parsed config as plain data. The defaults of our own classes are spelt out."""
        config = self._plain(self.config)
        defaults = self.parser.get_defaults()["trainer"]
        config["trainer"] = {key: value for key, value in config["trainer"].items() if value != defaults[key]}
        backbone = config["model"]["backbone"]
        if backbone and not backbone["class_path"].startswith("nystrom."):
            config["model"]["backbone"] = self._given()["model"]["backbone"]
        if config["data"].get("class_path") == "nystrom.training.DataModule":
            config["data"] = config["data"]["init_args"]
        elif names_a_class(config["data"]):
            config["data"] = {"init_args": {}, **self._given()["data"]}
        return config

    def _given(self) -> Config:
        """Return the config without defaults. Those of a user's class, such as a function, need not be plain data."""
        return self._plain(self.parser.parse_args(self.arguments, defaults=False))

    def _plain(self, config: Any) -> Config:
        return yaml.safe_load(self.parser.dump(config, "yaml", skip_unset=False, skip_validation=True))


def resolve(command: str, config: Config, flags: Sequence[str], allow_import: Sequence[str]) -> Config:
    """Return ``config`` under ``flags``, with types checked. ``--help`` and ``--print_config`` print and exit."""
    quiet_lightning()
    chooses_data = _chooses_data_class(flags)
    own_data = chooses_data or names_a_class(config.get("data"))
    if chooses_data and not names_a_class(config.get("data")):
        config = {key: section for key, section in config.items() if key != "data"}
    config, flags = _with_class_names(config, flags)
    check_names(config, allow_import)
    _check_flags(config, flags, allow_import)
    # Quoted throughout, so that the parser's own YAML dialect retypes nothing.
    text = yaml.safe_dump(config, default_style='"', default_flow_style=True, sort_keys=False, width=math.inf)
    allowed = [*LIGHTNING_PARTS, "lightning.fabric.plugins", *allow_import]
    with guarded_parsing(allowed, "See `nystrom fit --help_all`."):
        resolved = _Reader(command, ["--config", text, *flags], own_data=own_data).settings()
    check_names(resolved, allow_import)
    return resolved


def _with_class_names(config: Config, flags: Sequence[str]) -> tuple[Config, list[str]]:
    """Move ``--data.class_names`` into the config, since the parser would read the name no as False."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--data.class_names", dest="names", nargs="*")
    options, others = parser.parse_known_args(flags)
    if options.names is None:
        return config, others
    # Without quotes, a shell splits the list at its spaces.
    names = parse_class_names(" ".join(options.names))
    ClassNames.of(names)
    return with_value(config, "data.class_names", names), others


def _chooses_data_class(flags: Sequence[str]) -> bool:
    """Whether the flags name a LightningDataModule. ``--data`` also takes our own settings, as YAML or as a file."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--data", nargs="?")
    parser.add_argument("--data.class_path", "--data.help", dest="class_path", nargs="?")
    options = parser.parse_known_args(flags)[0]
    if not options.data:
        return bool(options.class_path)
    data = read_config(options.data) if os.path.isfile(options.data) else parse_yaml(options.data, "--data")  # noqa: PTH113
    return names_a_class(data) or (isinstance(data, str) and data.rpartition(".")[2][:1].isupper())


def _check_flags(config: Config, flags: Sequence[str], allow_import: Sequence[str]) -> None:
    """Name the nearest setting for a misspelt flag, unless it belongs to a class that another flag chooses."""
    keys = [flag[2:].partition("=")[0].removesuffix("+") for flag in flags if flag.startswith("--")]
    keys = [key.replace(".init_args", "").removesuffix(".class_path") for key in keys]
    for key in keys:
        section, _, rest = key.partition(".")
        chosen = any(key.startswith(f"{other}.") for other in keys)
        if section in SECTIONS and rest and not chosen and not key.endswith(".help"):
            check_names(with_value(config, key, None), allow_import)
