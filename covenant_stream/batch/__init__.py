"""Files and frames: readers, the check by column, inference, and the library."""
