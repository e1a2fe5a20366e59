"""The network, and fitting it without Lightning."""
