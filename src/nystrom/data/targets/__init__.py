"""Labels and the targets that they become. No other reader distinguishes classes from regression targets."""
