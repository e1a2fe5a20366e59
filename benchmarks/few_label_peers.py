"""scikit-learn's methods for few labels. Each takes features, labels that are -1 where unknown, and test features."""

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading

#: scikit-learn's default ``alpha`` of 0.2 hardly lets a few labels travel.
NEIGHBORS, ALPHA, STEPS = 10, 0.9, 60
#: Draws from one pool have the same neighbours.
_graphs: dict[tuple[int, int], sparse.csr_matrix] = {}


def probe(x: np.ndarray, labels: np.ndarray, x_test: np.ndarray) -> np.ndarray:
    """Logistic regression on the labelled rows, centred and at unit length."""
    x, labels = x[labels >= 0], labels[labels >= 0]
    model = LogisticRegression(C=10, max_iter=1000).fit(normalize(x - x.mean(0)), labels)
    return model.predict_proba(normalize(x_test - x.mean(0)))


def label_spreading(x: np.ndarray, labels: np.ndarray, x_test: np.ndarray) -> np.ndarray:
    """``LabelSpreading`` on the symmetric neighbour graph of all rows, centred and at unit length."""
    pool, test = normalize(x - x.mean(0)), normalize(x_test - x.mean(0))
    edges = _neighbors(pool, pool)
    model = LabelSpreading(lambda *_: (edges + edges.T).tocsr(), alpha=ALPHA, max_iter=STEPS).fit(pool, labels)
    return normalize(_neighbors(pool, test) @ model.label_distributions_ + 1e-12, "l1")


def _neighbors(pool: np.ndarray, rows: np.ndarray) -> sparse.csr_matrix:
    key = hash(pool.tobytes()), hash(rows.tobytes())
    if key not in _graphs:
        _graphs[key] = NearestNeighbors(n_neighbors=NEIGHBORS).fit(pool).kneighbors_graph(rows)
    return _graphs[key]
