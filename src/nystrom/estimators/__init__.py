"""The heads as scikit-learn estimators."""

from nystrom.estimators.features import NystromFeatures
from nystrom.estimators.few_shot import FewShotClassifier
from nystrom.estimators.supervised import FastNystromClassifier, NystromClassifier, NystromRegressor
from nystrom.estimators.tables import TableClassifier, TableRegressor

__all__ = [
    "FastNystromClassifier",
    "FewShotClassifier",
    "NystromClassifier",
    "NystromFeatures",
    "NystromRegressor",
    "TableClassifier",
    "TableRegressor",
]
