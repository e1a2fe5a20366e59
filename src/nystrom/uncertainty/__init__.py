"""How far to trust a prediction: its temperature, its set or interval, its novelty, and the model's own score."""
