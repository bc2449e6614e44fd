"""Many runs of one study, on the same splits."""
