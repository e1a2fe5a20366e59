"""What every layer shares: errors, files, specifications, tensor slots and sources of rows."""
