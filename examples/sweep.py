"""A sweep over kernels and landmark counts, recorded in MLflow."""

import subprocess
import sys
from pathlib import Path

import mlflow

import nystrom

Path("search.yaml").write_text("""
model.head.features.kernel:
  choices:
    gaussian: {class_path: nystrom.kernels.Gaussian}
    laplacian: {class_path: nystrom.kernels.Laplacian}
model.head.features.n_landmarks: {low: 16, high: 256, log: true}
""")

data = ["--config", "data/digits", "--config", "backbone/none", "--data.val_fraction", "0.2"]
tune = ["tune", *data, "--config", "head/nystrom", "--search", "search.yaml", "--trials", "6"]
subprocess.run([sys.executable, "-m", "nystrom", *tune], check=True)

client = mlflow.MlflowClient("sqlite:///mlruns/mlflow.db")
experiment = client.get_experiment_by_name("nystrom")
for run in client.search_runs([experiment.experiment_id], order_by=["metrics.`head/stored_numbers`"]):
    if "mlflow.parentRunId" in run.data.tags and "val/accuracy" in run.data.metrics:
        kernel, metrics = run.data.params["model.head.features.kernel"], run.data.metrics
        print(f"{kernel:<26} {metrics['head/stored_numbers']:>7,.0f} numbers  {metrics['val/accuracy']:.1%}")

print("The best model predicts", nystrom.load("latest").classes)
print("Run `nystrom ui` in this folder to browse the trials.")
