"""From rows of text, as people save them, to typed columns."""
