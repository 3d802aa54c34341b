"""What a NetCDF download needs beside the draws: its skeleton, and the metrics."""
