"""The FLOPs and bytes of each op, against the device's peaks."""
