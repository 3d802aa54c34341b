"""Stochastic-gradient MCMC: update rules that follow a batch's gradient and accept every step."""
