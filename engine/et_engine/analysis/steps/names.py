"""The names by which the parts of a step are known, as regular expressions."""

LOADER = (
    r"^enumerate\(DataLoader\)|utils/data/dataloader\.py\(\d+\): __(next|iter)__"
    r"|_dataloader_next$"
    r"|(?i)^\W*(data[_ ]?load(ing|er)?|load[_ ]?(data|batch)|(get|next|fetch)[_ ]batch)\W*$"
)
DATA = LOADER + r"|^\W*data\W*$"
FORWARD = r"^nn\.Module: |DataParallel\.forward$|(?i)^\W*(forward|fwd)([_ ]pass)?\W*$"
BACKWARD = r"^<built-in method run_backward |(?i)^\W*(backward|bwd)([_ ]pass)?\W*$"
AFTER_BACKWARD = r"ddp\.reducer::copy_bucket_to_grad$"
"""DDP does this before `backward()` returns, outside any node of the graph."""
OPTIMIZER = r"^Optimizer\.(step|zero_grad)#|(?i)^\W*(optimizer|optim)([_ .]step)?\W*$"
REENTRANT = r"^Checkpoint\w*Backward$"
MAKES_BATCH = r"^aten::(rand|randn|randint|normal|lift_fresh|stack|index|pin_memory)$"
MOVES_BATCH = r"^aten::(to|copy_)$"
COMPUTES_NOTHING = (
    r"^aten::(empty|to|copy_|detach_?|item|is_nonzero|select|slice|as_strided|view|unsqueeze)$"
)
UPLOAD = r"(?i)HtoD|Host_?To_?Device"
