"""What `covenant demo` and `covenant sample` are made of."""
