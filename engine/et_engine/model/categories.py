"""The words of the `category` column that every format uses alike, and the name of a step."""

import re

STEP_NAME = re.compile(r"ProfilerStep#(\d{1,9})")
OP_CATEGORY = "cpu_op"
KERNEL_CATEGORY = "kernel"
GRAPH_CATEGORY = "cuda_graph"
"""A whole graph's run, whose kernels were not recorded. Its kind is that of a kernel."""
ANNOTATION_CATEGORY = "user_annotation"
OVERHEAD_CATEGORY = "overhead"
