"""From files to validated arrays."""
