"""A user's own ops, most of which misbehave."""

import os
import time

import torch

library = torch.library.Library("mine", "DEF")
for name, function in {
    "double": lambda x: x * 2,
    "crash": lambda x: os.abort(),
    "hang": lambda x: time.sleep(600),
    "hog": lambda x: torch.ones(2**33),
}.items():
    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, function, "CPU")
