"""The networks, behind one contract: see `network.Network`."""
