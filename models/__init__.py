"""From a spec to an `nn.Module`, with its prior and likelihood."""
