"""What the sites and the coordinator must agree on."""
