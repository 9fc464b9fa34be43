"""One module for each format. Each gives chunks, in flat memory."""
