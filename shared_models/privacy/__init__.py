"""What a private study releases, with how much noise, and what that guarantees."""
