"""`bnode.sample`: a user's own `nn.Module`, sampled in the user's own process."""
