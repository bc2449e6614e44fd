"""Federated multimodal diagnosis for sites that each hold only some modalities."""
