"""Bounding, noising and recording all that leaves a site in a private study."""
