"""From a contract to verdicts. Nothing here does I/O or reads a clock."""
