"""Neural networks with ODE blocks: their layers, prior and likelihood."""
