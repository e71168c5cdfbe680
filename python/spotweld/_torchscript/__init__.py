"""spotweld.jit: hands scripted, traced and exported programs to the executor in C++."""
