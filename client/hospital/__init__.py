"""What a site adds to `Site` when it stands on its own: its folder, approvals and audit log."""
