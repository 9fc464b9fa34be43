"""Files and data frames: readers, Arrow columns, the file check, and drafting a contract."""
