"""The column stage: from a table's input tensor to the features that every head sees."""
