"""The table, plots and page of a comparison."""
