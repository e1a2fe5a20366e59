"""What the fork server imports, so that its forks need not. Nothing here may open a database or start a thread."""

import gc
import importlib

MODULES = [
    "nystrom.cli.fit",
    "nystrom.cli.tune",
    "nystrom.reports.run",
    "mlflow.cli",
    "mlflow.pyfunc",
    "mlflow.server.handlers",
    "mlflow.store.tracking.sqlalchemy_store",
    "pytest",
    "scipy.optimize",
    "sklearn.cluster",
    "torch._dynamo",
    "torch.distributed.run",
]

gc.disable()
importlib.import_module("nystrom.tracking.store").import_mlflow()
for name in MODULES:
    importlib.import_module(name)
gc.freeze()
gc.enable()
