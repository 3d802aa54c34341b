"""The No-U-Turn sampler with its adaptation, for any density over a vector of float64."""
