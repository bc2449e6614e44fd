"""Patient files as arrays: reading them, splitting them, and drafting a study from them."""
