"""The MLflow store, and what a run records."""
