"""Trained models in their smallest and fastest forms."""

from nystrom.inference.exporting import export
from nystrom.inference.folding import fold, fold_network, stored_numbers
from nystrom.inference.predictor import Predictor

__all__ = ["Predictor", "export", "fold", "fold_network", "stored_numbers"]
