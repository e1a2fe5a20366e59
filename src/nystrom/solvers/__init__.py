"""Read-outs: from features and targets to weights."""

from nystrom.solvers.base import Solver
from nystrom.solvers.margins import SVM, Logistic
from nystrom.solvers.metric_learning import MetricLearning
from nystrom.solvers.refinement import Refinement
from nystrom.solvers.ridge import Ridge

__all__ = ["SVM", "Logistic", "MetricLearning", "Refinement", "Ridge", "Solver"]
