"""The data sets that a job can name without uploading them."""
