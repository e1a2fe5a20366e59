"""How far a fitted head's answers can be trusted."""
