"""A run is a list of stages, each a function from its state and the sites' sums to its next state."""
