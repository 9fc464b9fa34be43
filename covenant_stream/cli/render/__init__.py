"""How results look: on a terminal, in a pull request, in CI."""
