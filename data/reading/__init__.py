"""What the file formats share in turning an upload into arrays."""
