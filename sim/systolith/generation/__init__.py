"""Runs a language model, one start of the accelerator for each batch of tokens."""
