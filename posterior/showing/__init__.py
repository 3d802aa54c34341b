"""A report as people read it: as lines of text, tables, figures and a page. None needs torch."""
