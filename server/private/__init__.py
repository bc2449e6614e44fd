"""The stages of a private study. All of them work on sums that are already noised."""
