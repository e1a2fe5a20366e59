"""One module a file format. Each gives inputs and labels as it finds them, and encodes nothing."""
