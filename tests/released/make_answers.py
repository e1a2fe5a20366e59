"""Writes ``format2/answers.tar.xz``. Run it only with the code that ends format 2: later code would pin nothing.

python -m tests.released.make_answers
"""

import io
import pickle
import tarfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import skops.io
import torch
import transformers

import nystrom
from nystrom import estimators
from nystrom.backbones import ColumnWise, HuggingFace, Text
from nystrom.kernels import Gaussian
from tests.released.make_format2 import head
from tests.released.test_answers import answers, estimator_answers
from tests.samples import customers, write_images
from tests.texts.conftest import sentences, write_encoder

OUTPUT = Path(__file__).absolute().with_name("format2") / "answers.tar.xz"
PLAIN = ["calls", "plan", "size", "noise"]


def table(count, seed):
    """Numbers, categories, dates and durations in many spellings, with gaps, texts, pictures and several targets."""
    rows, random = customers(count, seed), np.random.default_rng(seed)
    moments = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 10**8, count), unit="s"))
    seconds = random.integers(60, 20_000, count)
    spellings = {
        "day": "%Y-%m-%d",
        "european": "%d.%m.%Y %H:%M",
        "american": "%m/%d/%Y %I:%M %p",
        "in_words": "%d %B %Y",
        "zoned": "%Y-%m-%dT%H:%M:%S+02:00",
        "clock": "%H:%M",
    }
    for name, spelling in spellings.items():
        rows[name] = moments.dt.strftime(spelling).to_numpy()[random.permutation(count)]
    rows["waited"] = [f"{each // 3600}h {each % 3600 // 60}min" for each in seconds]
    rows["paid"] = [f"{each:,.2f}" for each in random.uniform(10, 5000, count)]
    rows["comma"] = [f"{each:.2f}".replace(".", ",") for each in random.uniform(0, 50, count)]
    rows["member"] = random.random(count) < 0.4
    rows["trend"] = (pd.to_datetime(rows.day) - pd.Timestamp("2020-01-01")).dt.days / 10 + rows.price / 10
    rows = rows.join(sentences(count, seed))
    rows["tier"] = pd.cut(rows.price, [0, 400, 700, np.inf], labels=["low", "middle", "high"]).astype(str)
    rows["tags"] = rows.tier + "|" + rows.churned
    colours = rows.tier.map({"low": "red", "middle": "green", "high": "blue"})
    split = "test" if seed else "train"
    rows["photo"] = [f"images/{split}/{colour}/{row % 2}.png" for row, colour in enumerate(colours)]
    rows.loc[::7, ["size", "plan"]] = None
    rows.loc[3::9, ["day", "waited", "paid"]] = None
    return rows


def write_vision_model(folder):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    torch.manual_seed(0)
    transformers.ViTModel(transformers.ViTConfig(image_size=16, patch_size=8, **sizes)).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    return folder


def models(rows):
    def fit(columns, target, name="head/table", sizes=None, **settings):
        used = [*columns, *([target] if isinstance(target, str) else target)]
        return nystrom.fit(rows[used], target, head=head(name, **sizes or {}), **settings)

    sizes = {"max_exact_rows": 40, "leaf_rows": 30}
    leaves = {f"head.members.{member}.{key}": size for member in (0, 1) for key, size in sizes.items()}
    spelt = ["day", "european", "american", "in_words", "zoned", "clock", "waited", "paid", "comma", "member"]
    text, vision = str(write_encoder(Path("encoder"), 8)), write_vision_model("vision")

    yield "table", fit(["customer", *PLAIN], "tier", id="customer")
    yield "compact", fit(PLAIN, "price", "head/table_compact")
    yield "projected", fit(PLAIN, "tier", "head/projected")
    yield "leaves", fit(PLAIN, "churned", sizes=leaves)
    yield "dates", fit(["size", *spelt], "trend", "head/nystrom")
    yield "later", fit(["size", "day"], "trend", time="day")
    yield "labels", fit(PLAIN, "tags", task="multilabel")
    yield "targets", fit(PLAIN, ["price", "trend"], "head/nystrom")
    yield "text", fit(["text"], "label", "head/nystrom", backbone=Text(text))
    both = ColumnWise(["text", "image"], Text(text), HuggingFace(vision))
    yield "mixed", fit([*PLAIN, "text", "photo"], "tier", backbone=both)
    yield "images", nystrom.fit("images", head=head("head/nystrom"), backbone=HuggingFace(vision))


def fitted_estimators(rows):
    frame, numbers = rows[[*PLAIN, "day"]], rows[["calls", "noise", "trend"]]
    few = rows.tier.where(rows.index < 20, -1)
    yield estimators.TableClassifier(random_state=0).fit(frame, rows.tier)
    yield estimators.TableRegressor(random_state=0).fit(frame, rows.price)
    yield estimators.NystromClassifier(12, random_state=0).fit(numbers, rows.churned)
    yield estimators.NystromRegressor(12, n_partitions=2, random_state=0).fit(numbers, rows.price)
    yield estimators.FastNystromClassifier(random_state=0).fit(numbers, rows.tier)
    yield estimators.FewShotClassifier(12, random_state=0).fit(numbers, few)
    yield estimators.NystromFeatures(n_components=4, gamma=0.001, random_state=0).fit(numbers)


def write_files():
    write_images("images", train=8, test=2)
    rows, new = table(80, 0), table(10, 1)
    new.loc[1, ["plan", "size"]] = "Unseen", 25
    new.to_csv("new.csv", index=False)
    for name, model in models(rows):
        checkpoint = torch.load(model.save(f"{name}.ckpt"))
        checkpoint["nystrom"] |= {"data_path": None, "project": None}
        torch.save(checkpoint, f"{name}.ckpt")
        Path(f"{name}.csv").write_text(answers(Path(), name))
    for estimator in fitted_estimators(rows[:50]):
        name = type(estimator).__name__
        Path(f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        skops.io.dump(estimator, f"{name}.skops")
        Path(f"{name}.csv").write_text(estimator_answers(Path(), estimator))
    # A kernel that is an argument is pickled as an object. skops cannot store it.
    estimator = estimators.NystromRegressor(12, kernel=Gaussian(), random_state=0).fit(rows[["trend"]], rows.price)
    Path("own_kernel.pickle").write_bytes(pickle.dumps(estimator))
    Path("own_kernel.csv").write_text(estimator_answers(Path(), estimator))


def main():
    with TemporaryDirectory() as folder, chdir(folder), tarfile.open(OUTPUT, "w:xz") as archive:
        write_files()
        for path in sorted([*Path().glob("*.*"), *Path().glob("images/test/*/*")]):
            entry = tarfile.TarInfo(path.as_posix())
            entry.size = path.stat().st_size
            archive.addfile(entry, io.BytesIO(path.read_bytes()))


if __name__ == "__main__":
    main()
