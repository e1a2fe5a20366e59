"""Accuracy from class names and unlabelled rows, with no labels or few, beside the peers on the same draws.

Usage: python benchmarks/class_names.py DATA_DIR [--seeds 5] [--only banking77 trec sst5 animals]

DATA_DIR holds ``text`` and ``animals``. Our models come from ``nystrom.fit`` on the raw texts and photos.
"""

import argparse
import logging
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from few_label_peers import label_spreading, probe
from sklearn.preprocessing import normalize

import nystrom
from nystrom.backbones import Backbone, HuggingFace, Text
from nystrom.backbones.images.image_text import ImageText
from nystrom.core.inputs import ImageFormat, TextFormat
from nystrom.core.process_group import ProcessGroup
from nystrom.data.rows.images import ImageRows
from nystrom.data.rows.texts import TextRows
from nystrom.data.targets.names import as_phrase
from nystrom.fitting.cache import backbone_key, cached_features

SHOTS = {"banking77": (0, 1, 5), "trec": (0, 1, 5, 10), "sst5": (0, 1, 5, 10), "animals": (0, 1, 5)}
COLUMNS = ("Nearest name", "Probe", "Label spreading", "Without names", "With names")


@torch.no_grad()
def features(backbone: Backbone, items: pd.Series) -> np.ndarray:
    """Encode texts, or the paths of photos, through the cache that the fits use."""
    if isinstance(backbone, Text):
        rows = TextRows(list(items), backbone.text_format)
    else:
        rows = ImageRows(Path(), list(items), backbone.image_format, {})
    found = cached_features(backbone_key(backbone, "32-true"), rows, backbone, ProcessGroup(), writes=True)
    return found[torch.arange(len(rows))].numpy()


@dataclass
class Case:
    """Frames of an ``item`` and its ``label``, which some of the training rows lack."""

    train: pd.DataFrame
    test: pd.DataFrame
    backbone: Backbone

    @classmethod
    def read(cls, data: Path, name: str) -> "Case":
        if name != "animals":
            frames = (pd.read_csv(data / "text" / name / f"{split}.csv.xz") for split in ("train", "test"))
            return cls(
                *(rows.rename(columns={"text": "item"}) for rows in frames), Text().initialize(TextFormat()).eval()
            )

        def photos(*splits: str) -> pd.DataFrame:
            paths = [path for split in splits for path in sorted((data / name / split).rglob("*.png"))]
            labels = [None if path.parent.name == "unlabeled" else path.parent.name for path in paths]
            return pd.DataFrame({"item": list(map(str, paths)), "label": labels})

        return cls(
            photos("train", "unlabeled"), photos("test"), HuggingFace().initialize(ImageFormat(3, 32, 32)).eval()
        )

    @cached_property
    def names(self) -> list[str]:
        return sorted(set(self.test.label))

    @cached_property
    def encoded(self) -> list[np.ndarray]:
        return [features(self.backbone, rows.item) for rows in (self.train, self.test)]

    def accuracy(self, scores: np.ndarray) -> float:
        return float(np.mean(np.array(self.names)[scores.argmax(1)] == self.test.label))

    def nearest_name(self) -> float:
        """Return the better of the plain cosine and that of centred rows and names."""
        phrases = list(map(as_phrase, self.names))
        if isinstance(self.backbone, Text):
            rows, names = self.encoded[1], features(self.backbone, pd.Series(phrases))
        else:
            model = ImageText().initialize(ImageFormat(3, 32, 32)).eval()
            rows, names = features(model, self.test.item), model.encode_phrases(phrases).numpy()
        centred = (rows - rows.mean(0)) @ normalize(names - names.mean(0)).T
        return max(self.accuracy(rows @ names.T), self.accuracy(centred))

    @torch.no_grad()
    def ours(self, labels: pd.Series, seed: int, **settings: object) -> float:
        is_text = isinstance(self.backbone, Text)
        rows = pd.DataFrame({"text" if is_text else "image": self.train.item, "label": labels})
        model = nystrom.fit(rows, seed=seed, assess=False, **settings)
        assert model.classes == self.names
        return self.accuracy(model.head(model.backbone.at_length(torch.tensor(self.encoded[1]))).numpy())

    def run(self, shots: int, seed: int) -> dict[str, float]:
        known = self.train.dropna().groupby("label").sample(shots, random_state=seed).label
        labels = known.reindex(self.train.index)
        found = {"With names": self.ours(labels, seed, class_names=self.names)}
        if shots:
            arrays = self.encoded[0], pd.Categorical(labels, self.names).codes, self.encoded[1]
            found["Probe"] = self.accuracy(probe(*arrays))
            found["Label spreading"] = self.accuracy(label_spreading(*arrays))
            found["Without names"] = self.ours(labels, seed, use_label_names=False)
        return found


def lines(data: Path, name: str, seeds: int) -> Iterator[str]:
    case = Case.read(data, name)
    for shots in SHOTS[name]:
        runs = 100 * pd.DataFrame([case.run(shots, seed) for seed in range(seeds)])
        cells = {column: f"{runs[column].mean():.1f} ± {runs[column].sem():.1f}" for column in runs}
        if not shots:
            cells["Nearest name"] = f"{100 * case.nearest_name():.1f}"
        yield f"| `{name}` | {shots} | {' | '.join(cells.get(column, '') for column in COLUMNS)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=SHOTS, default=list(SHOTS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(f"| Data | Labels a class | {' | '.join(COLUMNS)} |")
    for name in options.only:
        for line in lines(options.data, name, options.seeds):
            print(line, flush=True)


if __name__ == "__main__":
    main()
