"""Tables, plots and progress bars, from plain results."""
