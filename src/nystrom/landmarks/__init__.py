"""Ways to choose landmarks."""

from nystrom.landmarks.base import Choice as Choice
from nystrom.landmarks.base import Landmarks
from nystrom.landmarks.clustering import Automatic, KMeans
from nystrom.landmarks.given import Given
from nystrom.landmarks.residual import ResidualCholesky
from nystrom.landmarks.sampling import RPCholesky, Uniform

__all__ = ["Automatic", "Given", "KMeans", "Landmarks", "RPCholesky", "ResidualCholesky", "Uniform"]
