"""Learning from a few labelled rows among many unlabelled ones, and choosing the next rows to label."""
