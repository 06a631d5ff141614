"""The words of the `category` column that every format uses alike, and the name of a step."""

import re

STEP_NAME = re.compile(r"ProfilerStep#(\d{1,9})")
OP_CATEGORY = "cpu_op"
KERNEL_CATEGORY = "kernel"
ANNOTATION_CATEGORY = "user_annotation"
OVERHEAD_CATEGORY = "overhead"
