"""The one fit, without Lightning. ``fit.py`` is the algorithm, and the other modules are its steps and its inputs."""
