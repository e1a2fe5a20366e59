"""Public names stay. Add to ``public.json``; never change or remove what is in it."""

import importlib
import inspect
import json
import re
from pathlib import Path

import pytest

import nystrom
from nystrom.cli import main
from nystrom.inference import Predictor

TESTS = Path(__file__).parent
PUBLIC = json.loads((TESTS / "public.json").read_text())


@pytest.mark.parametrize(("path", "arguments"), PUBLIC["names"].items())
def test_public_names_keep_their_arguments(path, arguments):
    module, _, name = path.rpartition(".")
    module = importlib.import_module(module)
    found = getattr(module, name)
    assert name in module.__all__
    parameters = (
        list(inspect.signature(found.__init__).parameters)[1:]
        if isinstance(found, type)
        else list(inspect.signature(found).parameters)
    )
    assert parameters[: len(arguments)] == arguments


@pytest.mark.parametrize(("command", "flags"), PUBLIC["flags"].items())
def test_commands_keep_their_flags(command, flags, capsys):
    # Only fit lists the settings, which the same parser reads for every command.
    for each in {command, "fit"} if "--model" in flags else [command]:
        with pytest.raises(SystemExit):
            main([each, "--help"])
    assert set(flags) <= set(capsys.readouterr().out.replace(",", " ").split())


def test_the_short_help_names_every_setting_and_only_real_ones(capsys):
    def flags(option):
        with pytest.raises(SystemExit):
            main(["fit", option])
        text = capsys.readouterr().out
        return set(re.findall(r"--\w+(?:\.\w+)?", text)), len(text.splitlines())

    (short, lines), (full, _) = flags("--help"), flags("--help_all")
    assert lines <= 100 and short - full <= {"--help_all"}
    assert {flag for flag in full if flag.startswith(("--data.", "--model."))} - short <= {"--data.help"}


def test_shipped_configs_keep_their_names():
    assert [name for name in PUBLIC["configs"] if not (TESTS.parent / "configs" / f"{name}.yaml").is_file()] == []


def test_a_loaded_model_and_its_predictor_keep_their_members():
    model = nystrom.load(TESTS / "released" / "format1" / "format1.ckpt")
    for kind, instance in {"model": model, "predictor": Predictor.of_network(model)}.items():
        for name, arguments in PUBLIC["methods"][kind].items():
            assert list(inspect.signature(getattr(instance, name)).parameters)[: len(arguments)] == arguments
    assert set(PUBLIC["attributes"]["model"]) <= set(dir(model))
