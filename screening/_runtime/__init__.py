"""Where work runs: threads, compiled programs, the memory budget, devices and hosts."""
