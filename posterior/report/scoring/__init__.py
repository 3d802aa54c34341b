"""How well the draws predict examples that they have not seen."""
