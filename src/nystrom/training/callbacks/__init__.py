"""What the command adds to a Trainer. Each callback has one job."""
