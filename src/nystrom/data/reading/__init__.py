"""From a path to a data set: which file, which target, and which columns have a role."""
