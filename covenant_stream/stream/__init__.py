"""What any running gate needs, whether it sits in a pipe or between topics."""
