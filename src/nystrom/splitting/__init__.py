"""Which rows are held out, and from which. ``Splitter`` decides, and the other modules make its draws."""
