"""What the commands do, from a config to files and runs."""
