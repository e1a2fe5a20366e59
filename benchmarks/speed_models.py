"""The rows for whole models."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from speed_timing import Race, Row, clock, duration, race, read, threads

from nystrom.estimators import NystromClassifier
from nystrom.features import Nystrom
from nystrom.heads import Head, LinearHead, PartitionedHead
from nystrom.inference import Predictor
from nystrom.landmarks import KMeans
from nystrom.solvers import Refinement

GAMMA, ALPHA = 0.02, 0.01
PREDICTED_ROWS = 100_000


def _classifier(landmarks: int) -> NystromClassifier:
    return NystromClassifier(landmarks, gamma=GAMMA, alpha=ALPHA, random_state=0)


def _peak_of_fit(x: np.ndarray, y: np.ndarray, landmarks: int, count: int) -> float:
    """Return the MiB by which a fit on ``count`` threads raises this process's memory."""
    torch.set_num_threads(count)
    _classifier(8).fit(x[:100], y[:100])
    process = psutil.Process()
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as worker:
        fit = worker.submit(_classifier(landmarks).fit, x, y)
        while not fit.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.002)
        fit.result()
    return (peak - before) / 2**20


def _peak_in_new_process(x: np.ndarray, y: np.ndarray, landmarks: int) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_peak_of_fit, x, y, landmarks, torch.get_num_threads()).result()


def ridge(data: Path, landmarks: int) -> Iterator[Row]:
    (x, y), (x_test, y_test) = read(data / "mnist", "train"), read(data / "mnist", "test")
    ours, name, work = _classifier(landmarks), "`Nystroem` + `RidgeClassifier`", f"MNIST, m = {landmarks:,}"
    peer = make_pipeline(Nystroem(gamma=GAMMA, n_components=landmarks, random_state=0), RidgeClassifier(ALPHA))
    _classifier(8).fit(x[:100], y[:100])
    rounds = 2 if landmarks <= 1000 else 1
    times = np.min([[clock(partial(model.fit, x, y)) for model in (ours, peer)] for _ in range(rounds)], axis=0)
    predicting = race(partial(ours.predict, x_test), {name: partial(peer.predict, x_test)}, rounds=3)
    accuracy, peer_accuracy = (100 * model.score(x_test, y_test) for model in (ours, peer))
    notes = f"{accuracy:.2f}% against {peer_accuracy:.2f}%"
    yield Race(times[0], {name: times[1]}, 0).row(f"Ridge fit, {work}", name, notes)
    yield predicting.row(f"Ridge predict, {work}", name)

    few, many = (_peak_in_new_process(x[:rows], y[:rows], landmarks) for rows in (len(x) // 10, len(x)))
    notes = f"{few:.0f} MiB at a tenth of the rows"
    yield Row(f"Ridge fit's peak memory beyond the data, {work}", f"{many:.0f} MiB", notes=notes)


def _learned(landmarks: int, steps: int) -> Head:
    features = Nystrom(n_landmarks=landmarks, landmarks=KMeans(), whitening="none", learn_landmarks=True)
    return LinearHead(features, refinement=Refinement(steps))


def _halves(work: str, path: Path, head: Head, about: str) -> Row:
    """Train ``head`` to tell the first half of the classes from the second, and time it on one thread."""
    (x, y), (x_test, y_test) = read(path, "train"), read(path, "test")
    half = (y.max() + 1) // 2
    y, y_test = y >= half, y_test >= half
    with threads(1):
        predictor = Predictor(head.initialize(torch.from_numpy(x), torch.from_numpy(y)))
        svm, name = LinearSVC().fit(x, y), "`LinearSVC.predict`"
        rows, w = x_test[np.arange(PREDICTED_ROWS) % len(x_test)], svm.coef_[0].astype(np.float32)
        bulk = race(partial(predictor.labels, rows), {name: partial(svm.predict, rows), "bare": lambda: rows @ w}, 20)
        single = race(partial(predictor.labels, rows[:1]), {name: partial(svm.predict, rows[:1])}, 200)
    accuracy = 100 * np.mean(predictor.labels(x_test) == y_test)
    notes = (
        f"{accuracy:.2f}% with {about} (peer {100 * svm.score(x_test, y_test):.1f}%); "
        f"{bulk.ours / bulk.peers['bare']:.1f}× the time of `x @ w`; "
        f"one row {duration(single.ours)} (peer {duration(single.peers[name])})"
    )
    work = f"Predict, {work}, {PREDICTED_ROWS:,} rows, one thread"
    return bulk.row(work, name, notes)


# The sizes of these two heads were chosen on a held-out fifth of the training rows.
def letter(data: Path) -> Iterator[Row]:
    head = PartitionedHead(_learned(40, steps=3000), parts=8, overlap=0.5)
    yield _halves("letter A–M", data / "letter", head, "8 leaves of 40 learned landmarks")


def usps(data: Path) -> Iterator[Row]:
    yield _halves("USPS 0–4", data / "usps.npz", _learned(24, steps=3000), "24 learned landmarks")
