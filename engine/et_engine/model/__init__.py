"""The tables of one rank, which every format fills, and the scopes within them."""
