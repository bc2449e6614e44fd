"""The coordinator. It sees sums, and never a row."""
