"""IMDR: the Incomplete Modality Disentangled Representation network."""
