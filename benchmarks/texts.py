"""Fine-tuning beside SetFit, a mixed table, several labels a row, and a round of the labelling loop.

SetFit is optional: pip install setfit. DATA_DIR holds ``text`` and ``animals``.

Usage: python benchmarks/texts.py DATA_DIR [--seeds 5] [--only tuned birds emotions loop]
"""

import argparse
import logging
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize

import nystrom
from nystrom.backbones import Text
from nystrom.core.inputs import TextFormat
from nystrom.data.rows.texts import tokenize
from nystrom.fitting import cache

SHOTS, TUNED_SEEDS, NEW_LABELS = 10, 3, 10


def read(data: Path, name: str) -> list[pd.DataFrame]:
    return [pd.read_csv(data / "text" / name / f"{split}.csv.xz") for split in ("train", "test")]


def cell(values: list[float]) -> str:
    return f"{100 * np.mean(values):.1f} ± {100 * np.std(values, ddof=1) / len(values) ** 0.5:.1f}"


def setfit(train: pd.DataFrame, texts: list[str], seed: int) -> tuple[np.ndarray, float]:
    """Return SetFit's predictions at its defaults, and the seconds of loading and training."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    began = time.perf_counter()
    model = SetFitModel.from_pretrained(Text().name)
    settings = TrainingArguments(seed=seed, save_strategy="no", report_to="none", show_progress_bar=False)
    Trainer(model=model, args=settings, train_dataset=Dataset.from_pandas(train, preserve_index=False)).train()
    seconds = time.perf_counter() - began
    return np.asarray(model.predict(texts)), seconds


def ours(train: pd.DataFrame, texts: list[str], seed: int, **settings: object) -> tuple[np.ndarray, float]:
    began = time.perf_counter()
    model = nystrom.fit(train, seed=seed, **settings)
    seconds = time.perf_counter() - began
    return model.predict(texts).prediction.to_numpy(), seconds


def tuned(data: Path, seeds: int) -> Iterator[str]:
    yield "| Data | Frozen | Fine-tuned | SetFit | SetFit's time | Ours over it, with the estimate |"
    for name in ("trec", "sst5"):
        (rows, test), found = read(data, name), []
        for seed in range(min(seeds, TUNED_SEEDS)):
            train, texts = rows.groupby("label").sample(SHOTS, random_state=seed), list(test.text)
            runs = [
                ours(train, texts, seed, assess=False),
                ours(train, texts, seed, backbone=Text(trainable=True)),
                setfit(train, texts, seed),
            ]
            found.append([(np.mean(guesses == test.label.to_numpy()), seconds) for guesses, seconds in runs])
        accuracies, times = np.array(found).T
        ratios = f"{times[2].mean():.0f} s | {times[1].sum() / times[2].sum():.2f}"
        yield f"| `{name}` | {' | '.join(map(cell, accuracies[:3]))} | {ratios} |"


def birds(data: Path, seeds: int) -> Iterator[str]:
    train, test = read(data, "birds")
    [text] = [block.name for block in nystrom.fit(train, config="head/prototypes", assess=False).schema.blocks]
    for name, rows in (("All", train), ("Text", train[[text, "label"]]), ("Other", train.drop(columns=text))):
        settings = {"use_label_names": False} if name == "Text" else {"config": "head/table"}
        models = (nystrom.fit(rows, seed=seed, assess=False, **settings) for seed in range(seeds))
        scores = [np.mean(model.predict(test).prediction == test.label) for model in models]
        yield f"`birds`, {name.lower()} columns: {cell(scores)}"


def _best_threshold(truth: np.ndarray, chances: np.ndarray) -> float:
    precision, recall, thresholds = precision_recall_curve(truth, chances)
    return thresholds[(precision * recall / (precision + recall + 1e-12))[:-1].argmax()]


def emotions(data: Path, seeds: int) -> Iterator[str]:
    """The peer's thresholds maximise each label's F1 over five folds."""
    train, test = read(data, "go_emotions")
    labels, encoder = train.label.str.get_dummies("|"), Text().initialize(TextFormat()).eval()

    def indicators(joined: pd.Series) -> np.ndarray:
        return joined.str.get_dummies("|").reindex(columns=labels.columns, fill_value=0).to_numpy()

    with torch.no_grad():
        x, x_test = (encoder(tokenize(list(rows.text), encoder.text_format)).numpy() for rows in (train, test))
    x, x_test, y, scores = normalize(x - x.mean(0)), normalize(x_test - x.mean(0)), labels.to_numpy(), []
    peer = OneVsRestClassifier(LogisticRegression(C=10, max_iter=1000)).fit(x, y)
    for seed in range(seeds):
        held = cross_val_predict(peer, x, y, cv=KFold(5, shuffle=True, random_state=seed), method="predict_proba")
        theirs = peer.predict_proba(x_test) >= list(map(_best_threshold, y.T, held.T))
        mine = indicators(nystrom.fit(train, seed=seed, assess=False).predict(test).prediction.fillna(""))
        scores.append([f1_score(indicators(test.label), each, average="macro") for each in (mine, theirs)])
    yield "`go_emotions`, macro F1: ours {}, logistic regression {}".format(*map(cell, np.transpose(scores)))


def loop(data: Path, seeds: int) -> Iterator[str]:
    """Fit, label a few of the unlabelled images, and fit again. The labels are the model's own guesses."""
    with mock.patch.object(cache, "_encoded", wraps=cache._encoded) as encoded:
        model = nystrom.fit(data / "animals")
        guesses = model.predict(sorted((data / "animals/unlabeled").iterdir())[:NEW_LABELS])
        ids = [f"unlabeled/{Path(name).name}" for name in guesses.id]
        pd.DataFrame({"id": ids, "label": guesses.prediction}).to_csv("labels.csv", index=False)
        encoded.reset_mock()
        began = time.perf_counter()
        nystrom.fit(data / "animals", labels="labels.csv")
    count = sum(len(call.args[0]) for call in encoded.call_args_list)
    yield f"Refit after {NEW_LABELS} new labels: {count} images encoded, {time.perf_counter() - began:.0f} s"


def main() -> None:
    parts = {part.__name__: part for part in (tuned, birds, emotions, loop)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    print(f"{torch.get_num_threads()} threads\n")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in options.only:
            for line in parts[name](options.data, options.seeds):
                print(line, flush=True)


if __name__ == "__main__":
    main()
