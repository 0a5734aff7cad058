"""Arrays in, arrays out. Everything here works under `jit` and `vmap`."""
