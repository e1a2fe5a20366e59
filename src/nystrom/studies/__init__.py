"""Many fits at once: sweeps and comparisons."""
