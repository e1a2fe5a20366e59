"""The slow, obvious formulas that the fast code must agree with."""

import math

import torch


def pairwise(formula):
    return lambda x, z: torch.tensor([[formula(a, b) for b in z.double()] for a in x.double()], dtype=torch.float64)


def chi2(a, b):
    return sum(float((p - q) ** 2 / (p + q)) for p, q in zip(a, b, strict=True) if p + q > 0)


def additive_chi2(a, b):
    return sum(float(2 * p * q / (p + q)) for p, q in zip(a, b, strict=True) if p + q > 0)


def arc_cosine(a, b):
    lengths = float(a.norm() * b.norm())
    angle = math.acos(min(1.0, float(a @ b) / lengths)) if lengths else 0.0
    return lengths * (math.sin(angle) + (math.pi - angle) * math.cos(angle)) / math.pi


def gaussian(gamma):
    return pairwise(lambda a, b: math.exp(-gamma * float((a - b).square().sum())))


def ridge(x, y, alpha, weights=None, penalty=None):
    """Return weight and bias from the normal equations, with a column of ones that is not penalised."""
    x = torch.cat([x.double(), torch.ones(len(x), 1)], 1)
    weighted = x if weights is None else x * weights[:, None]
    penalty = torch.eye(x.shape[1] - 1).double() if penalty is None else penalty
    system = weighted.T @ x + alpha * torch.block_diag(penalty, torch.zeros(1, 1))
    solution = torch.linalg.solve(system, weighted.T @ y.double())
    return solution[:-1], solution[-1]
