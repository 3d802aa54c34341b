"""A network's chains that follow the exact gradient, of the whole training split."""
