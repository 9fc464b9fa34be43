"""The read-only web page over running gates. `server.Console` starts it in the background."""
