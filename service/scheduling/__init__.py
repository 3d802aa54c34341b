"""Which job runs where and when, and what happens when its worker is lost."""
