"""The rows for whole models."""

import multiprocessing
import subprocess
import sys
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
from speed_timing import PREDICTED_ROWS, Race, Row, clock, duration, race, read, threads

from nystrom.core.spec import build
from nystrom.estimators import NystromClassifier
from nystrom.features import Nystrom
from nystrom.heads import Head, LinearHead, PartitionedHead
from nystrom.inference import Predictor
from nystrom.landmarks import KMeans
from nystrom.solvers import SVM, Refinement
from nystrom.workflows.configs import read_config

GAMMA, ALPHA = 0.02, 0.01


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
    if landmarks <= 1000:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                times = [clock(partial(model.fit, x, y)) for model in (ours, peer)]
            finally:
                busy.kill()
        yield Race(times[0], {name: times[1]}, 0).row(f"Ridge fit, {work}, beside a busy process", name)

    few, many = (_peak_in_new_process(x[:rows], y[:rows], landmarks) for rows in (len(x) // 10, len(x)))
    notes = f"{few:.0f} MiB at a tenth of the rows"
    yield Row(f"Ridge fit's peak memory beyond the data, {work}", f"{many:.0f} MiB", notes=notes)


def _learned(landmarks: int, steps: int) -> Head:
    features = Nystrom(n_landmarks=landmarks, landmarks=KMeans(), whitening="none", learn_landmarks=True)
    return LinearHead(features, refinement=Refinement(steps))


def _shipped(name: str) -> Head:
    return build(read_config(name)["model"]["head"])


def _halves(work: str, path: Path, heads: dict[str, Head]) -> Iterator[Row]:
    """Train heads to tell the first half of the classes from the second, and time them on one thread."""
    (x, y), (x_test, y_test) = read(path, "train"), read(path, "test")
    half = (y.max() + 1) // 2
    y, y_test = y >= half, y_test >= half
    with threads(1):
        svm, name = LinearSVC().fit(x, y), "`LinearSVC.predict`"
        linear = Predictor(LinearHead(solver=SVM()).initialize(torch.from_numpy(x), torch.from_numpy(y))).compile()
        rows, w = x_test[np.arange(PREDICTED_ROWS) % len(x_test)], svm.coef_[0].astype(np.float32)
        peers = {name: partial(svm.predict, rows), "bare": lambda: rows @ w, "own": partial(linear.labels, rows)}
        for about, head in heads.items():
            predictor = Predictor(head.initialize(torch.from_numpy(x), torch.from_numpy(y))).compile()
            bulk = race(partial(predictor.labels, rows), peers, 20)
            single = race(partial(predictor.labels, rows[:1]), {}, 200)
            notes = (
                f"{100 * np.mean(predictor.labels(x_test) == y_test):.2f}%; "
                f"{bulk.ours / bulk.peers['own']:.1f}× the time of our linear SVM, "
                f"{bulk.ours / bulk.peers['bare']:.1f}× that of `x @ w`; one row {duration(single.ours)}"
            )
            yield bulk.row(f"Predict, {work}, {about}, {PREDICTED_ROWS:,} rows, one thread", name, notes)


def _slides() -> dict[str, Head]:
    return {"DC-Pred++": _shipped("head/dc_pred"), "DC-Fast-Nys": _shipped("head/dc_fast_nys")}


# The sizes of all these heads were chosen on a held-out fifth of the training rows.
def letter(data: Path) -> Iterator[Row]:
    head = PartitionedHead(_learned(48, steps=2000), parts=8, overlap=0.5)
    yield from _halves("letter A–M", data / "letter", {"8 leaves of 48 learned landmarks": head, **_slides()})


def usps(data: Path) -> Iterator[Row]:
    yield from _halves("USPS 0–4", data / "usps.npz", {"24 learned landmarks": _learned(24, steps=3000), **_slides()})
