"""Tables: their cells, the kind of each column, and its encoding as numbers."""
