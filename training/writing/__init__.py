"""Carries draws from the device to the store, in bounded memory."""
