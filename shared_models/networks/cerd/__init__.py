"""CERD: "Conditional Evidence Reconstruction and Decomposition for Interpretable Multimodal Diagnosis"."""
