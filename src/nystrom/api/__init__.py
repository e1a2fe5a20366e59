"""The Python face of the commands: fit or load a model, then ask it."""

from nystrom.api.fitting import fit
from nystrom.api.model import Model, load

__all__ = ["Model", "fit", "load"]
