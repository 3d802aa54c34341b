"""What a network job gets where its spec is silent, by rules on its data and its device."""
