"""The read-only web page over a running gate."""
