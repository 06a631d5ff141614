"""Ranks side by side, and their collectives."""
