"""All that touches patient data."""
