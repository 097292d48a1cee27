"""The built-in operators, one family a file."""
