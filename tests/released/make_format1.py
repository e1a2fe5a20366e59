"""Writes the files in ``format1/``. It runs against commit 9c08b66, the release that they stand for:

    git worktree add ../released 9c08b66
    PYTHONPATH=../released/src python tests/released/make_format1.py

Files written by later code would pin nothing. ``format1.ckpt`` is older than this script, which leaves it alone.
"""

import io
import json
import os
import shutil
import signal
import socket
import sqlite3
import tarfile
from contextlib import chdir, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
import yaml

import nystrom
from nystrom.cli import main
from nystrom.training import KernelModule

OUTPUT = Path(__file__).absolute().with_name("format1")
HEADS = Path(nystrom.__file__).parents[2] / "configs" / "head"
NEW_ROWS = 12
SMALLER = {
    "Nystrom": {"max_landmarks": 10},
    "RandomFourier": {"n_directions": 12},
    "FastNystrom": {"seeds": 2, "rows": 8},
    "Fastfood": {"stacks": 2},
    "PseudoLandmarks": {"max_landmarks": 5, "n_pseudo": 6},
    "Dense": {"widths": [12, 8]},
    "PartitionedHead": {"parts": 3},
    "Refinement": {"steps": 100},
    "LocalDeepKernel": {"depth": 2},
}
#: One head for each class that normalises rows, and whether it does so through a kernel.
WIDE_HEADS = {"adaptive_nystrom": True, "chi2": True, "fast_nys_haar": True, "pseudo": True, "rks": True}
WIDE_HEADS |= {"fastfood": True, "linear": False, "prototypes": False}
#: A rate at which the run overfits before it is stopped, so that only the stored callback state has its best weights.
RUN_FLAGS = ["--model.learning_rate", 0.03, "--model.schedule", "cycle", "--model.patience", 100]
RUN_FLAGS += ["--model.head.features.max_landmarks", 24, "--data.batch_size", 32, "--trainer.max_epochs", 8]
STOP_STEP = 27


def numbers(random, count):
    """Non-negative columns of unlike sizes, in three classes that overlap."""
    x = random.random((count, 6))
    scores = np.c_[np.sin(5 * x[:, 0]), 4 * x[:, 1] * x[:, 2] - 1, 2 * (x[:, 3] - x[:, 4])]
    labels = np.array(["ant", "bee", "cat"])[random.normal(scores, 0.3).argmax(1)]
    return pd.DataFrame((x * [1, 10, 100, 1, 5, 0.1]).round(4)).add_prefix("x").assign(label=labels)


def prices(random, count):
    table = numbers(random, count).drop(columns="label")
    price = 1000 + 150 * np.sin(5 * table.x0) + 0.3 * table.x1 * table.x2
    return table.assign(target=random.normal(price, 10).round(2))


def customers(random, count):
    """Numbers, categories, dates that recur and dates that do not, with gaps in each."""
    table = pd.DataFrame(
        {
            "age": random.integers(18, 80, count),
            "spend": random.lognormal(4, 0.5, count).round(2),
            "plan": random.choice(["basic", "plus", "pro"], count),
            "city": random.choice(["Oslo", "São Paulo", "Zürich"], count),
            "renewal": random.choice(["2024-01-01", "2024-04-01", "2024-07-01"], count),
            "joined": (np.datetime64("2015-01-01") + random.integers(0, 3000, count)).astype(str),
            "member": random.choice(["true", "false"], count),
        }
    )
    risk = (45 - table.age) / 12 + (table.spend - 60) / 40 + 1.5 * (table.plan == "basic") - (table.renewal > "2024-05")
    labels = np.where(random.normal(risk, 0.7) > 0, "left", "stayed")
    return table.astype(object).mask(random.random(table.shape) < 0.08).assign(label=labels)


def wide_rows(random, count):
    labels = np.arange(count) % 3
    centres = np.sin(np.arange(64) * (labels[:, None] + 1))
    return np.abs(random.normal(2 + 0.4 * centres) * random.uniform(0.5, 2, (count, 1))).astype(np.float32), labels


def stripes(random, count):
    """Noisy grey pictures whose stripes have one of three slopes."""
    labels, (rows, columns) = np.arange(count) % 3, np.indices((28, 28))
    angles, phases = random.normal(labels, 0.3)[:, None, None], random.uniform(0, 6, (count, 1, 1))
    waves = np.sin(0.7 * (rows * np.cos(angles) + columns * np.sin(angles)) + phases)
    return (255 * (random.normal(waves, 0.7) > 0)).astype(np.uint8), labels


def write_inputs(random):
    """Write each data set, and rows that no model has seen to ``models/``."""
    for make in (numbers, prices, customers):
        make(random, 400).to_csv(f"{make.__name__}.csv", index=False)
        new = make(random, NEW_ROWS).iloc[:, :-1]
        if make is customers:
            new.loc[0, ["plan", "renewal"]] = "unheard of", "2025-01-01"
            new.loc[1, ["age", "city", "renewal", "member"]] = None
        new.to_csv(f"models/{make.__name__}.csv", index=False)
    for make in (wide_rows, stripes):
        x, y = make(random, 330)
        np.savez(f"{make.__name__}.npz", x=x, y=y)
        np.savez(f"models/{make.__name__}.npz", x=make(random, NEW_ROWS)[0])


def command(*arguments):
    main([*map(str, arguments), "--results", "results.json"])
    return json.loads(Path("results.json").read_text())


def shrink(value):
    if isinstance(value, dict) and (sizes := SMALLER.get(value.get("class_path", "").rpartition(".")[2])):
        value["init_args"] = value.get("init_args", {}) | sizes
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        shrink(item)


def small_head(name):
    """Return the flags for a shipped head with its sizes cut. No flag reaches into a list of maps, so use a file."""
    config = yaml.safe_load((HEADS / f"{name}.yaml").read_text())
    shrink(config)
    Path("small.yaml").write_text(yaml.safe_dump(config))
    return ["--config", "small.yaml"]


def outputs(checkpoint, inputs):
    model = nystrom.load(checkpoint)
    rows = pd.read_csv(inputs) if inputs.suffix == ".csv" else np.load(inputs)["x"]
    with torch.no_grad():
        return [[float(f"{value:.7g}") for value in row] for row in model(model.preprocess(rows)).tolist()]


def pin_model(name, data, *flags):
    fitted = command("fit", "--data.path", data, "--data.batch_size", 32, "--trainer.max_epochs", 4, *flags)
    checkpoint = Path("models", f"{name}.ckpt")
    checkpoint.parent.mkdir(exist_ok=True)
    shutil.copy(fitted["checkpoint"], checkpoint)
    scores = outputs(checkpoint, Path("models", data))
    return {name: {"inputs": data, "classes": nystrom.load(checkpoint).classes, "scores": scores}}


def write_models():
    """Fill ``models/``, and return what each model predicts."""
    Path("models").mkdir()
    write_inputs(np.random.default_rng(0))
    pins = {}
    for path in sorted(HEADS.glob("*.yaml")):
        pins |= pin_model(f"head/{path.stem}", "numbers.csv", *small_head(path.stem))
    for head, has_kernel in WIDE_HEADS.items():
        normalize = ["--model.head.features.kernel.normalize", "true"] if has_kernel else []
        pins |= pin_model(f"wide/{head}", "wide_rows.npz", *small_head(head), *normalize)
        state = nystrom.load(f"models/wide/{head}.ckpt").state_dict()
        assert any(value.numel() for key, value in state.items() if key.endswith("sphere.origin"))
    few = ["--model.head.features.max_landmarks", 10]
    pins |= pin_model("table", "customers.csv", *few)
    pins |= pin_model("regression", "prices.csv", *few)
    pins |= pin_model("lenet", "stripes.npz", "--config", "backbone/lenet", *few)
    predict = ["--ckpt_path", "models/table.ckpt", "--data.path", "models/customers.csv"]
    main(["predict", *predict, "--output", "models/customers_predicted.csv"])
    return pins


def write_stopped_run(random):
    """Stop a fit with unlabelled rows in the middle of an epoch, as SIGTERM does, and return its folder."""
    Path("pool").mkdir()
    customers(random, 60).to_csv("pool/train.csv", index=False)
    customers(random, 60).to_csv("pool/val.csv", index=False)
    customers(random, 100).drop(columns="label").to_csv("pool/unlabeled.csv", index=False)

    def stop(module, *_):
        if module.global_step == STOP_STEP:
            signal.raise_signal(signal.SIGTERM)

    with patch.object(KernelModule, "on_train_batch_start", stop), suppress(SystemExit):
        command("fit", "--data.path", "pool", *RUN_FLAGS)
    [last] = Path("mlruns/artifacts").rglob("last.ckpt")
    content = torch.load(last)
    assert content["global_step"] == STOP_STEP + 1
    assert content["optimizer_states"] and content["spread_labels"]
    assert 0 < content["callbacks"]["Keeper"]["step"] < STOP_STEP
    return content["nystrom"]["run_id"]


def write_project():
    """Write ``mlruns`` and its data, and return the ids of the run and the study, and what the study's model says."""
    random = np.random.default_rng(1)
    run_id = write_stopped_run(random)
    customers(random, 60).to_csv("customers.csv", index=False)
    study = command("tune", "--data.path", "customers.csv", "--trials", 3)
    scores = outputs(study["checkpoint"], Path("customers.csv"))[:NEW_ROWS]
    Path("results.json").unlink()
    return {"run": {"id": run_id}, "study": {"id": study["run_id"], "scores": scores}}


def resume(run_id):
    """Return the training losses and the model that the stopped run goes on to."""
    from mlflow import MlflowClient

    resumed = command("fit", "--ckpt_path", run_id)
    history = MlflowClient(f"sqlite:///{Path.cwd()}/mlruns/mlflow.db").get_metric_history(run_id, "train/loss")
    return {
        "losses": sorted({entry.step: entry.value for entry in history}.items()),
        "scores": outputs(resumed["checkpoint"], Path("pool/val.csv"))[:NEW_ROWS],
    }


def anonymize(folder, place):
    """Drop pictures and locks, and replace this machine's name and the working folder ``place``."""
    for path in [*folder.rglob("*.png"), *folder.rglob(".*lock")]:
        path.unlink()
    for path in folder.rglob("*.ckpt"):
        content, buffer = torch.load(path), io.BytesIO()
        content["nystrom"]["data_path"] = content["nystrom"]["data_path"].replace(str(place), "/project")
        torch.save(content, buffer)
        path.write_bytes(buffer.getvalue())
    for path in folder.rglob("*.db"):
        replace_in_database(path, {str(place): "/project", f"{socket.gethostname()} {os.getpid()} ": "host 1 "})


def replace_in_database(path, replacements):
    columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        for table, column in database.execute(columns).fetchall():
            update = f'UPDATE "{table}" SET "{column}" = replace("{column}", :old, :new) WHERE instr("{column}", :old)'
            database.executemany(update, [{"old": old, "new": new} for old, new in replacements.items()])
        # Free pages still hold the old text.
        database.execute("VACUUM")


def pack(folder):
    with tarfile.open(OUTPUT / f"{folder.name}.tar.xz", "w:xz") as archive:
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            # A blank header names no owner and no time.
            header = tarfile.TarInfo(path.relative_to(folder).as_posix())
            header.size = path.stat().st_size
            archive.addfile(header, io.BytesIO(path.read_bytes()))


def write_all(scratch):
    models, project, moved = scratch / "models", scratch / "project", scratch / "moved"
    with chdir(scratch):
        expected = {"models": write_models()}
    anonymize(models, scratch)
    pack(models)
    project.mkdir()
    with chdir(project):
        expected |= write_project()
    anonymize(project, project)
    pack(project)
    with chdir(shutil.copytree(project, moved)):
        expected["run"] |= resume(expected["run"]["id"])
    (OUTPUT / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with TemporaryDirectory() as scratch:
        os.environ["NYSTROM_CACHE"] = f"{scratch}/cache"
        write_all(Path(scratch).resolve())
