"""What is measured beside the steps: time, memory and validation scores."""
