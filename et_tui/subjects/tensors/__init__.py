"""Tensors, with their producers and consumers."""
