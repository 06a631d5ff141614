"""From bytes to the common tables, with one package for each format.

`interface` says what a format is, and docs/adding-a-format.md how to write one.
"""
