"""The parts of `make bench`. Each has `tables(bench)`, and leaves all heavy work to child processes."""
