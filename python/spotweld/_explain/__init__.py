"""Shows what a program compiles to."""
