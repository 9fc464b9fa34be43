"""One module per subcommand, each with a `command`. Heavy imports go inside the function."""
