"""What NVIDIA's Xid codes mean."""

# Codes that a program can cause on healthy hardware. Any other is the hardware's or driver's.
APPLICATION_XIDS = frozenset({13, 31, 32, 43, 45, 69, 137})
_MEANINGS = {
    13: "compute engine exception",
    31: "GPU page fault",
    43: "channel stopped",
    48: "double-bit ECC error",
    63: "memory row marked for remapping",
    64: "row remapping failed",
    74: "NVLink error",
    79: "fell off the bus",
    92: "many single-bit errors",
    94: "contained memory error",
    95: "uncontained memory error",
    119: "GSP timeout",
    120: "GSP error",
}


def describe_xid(code: int) -> str:
    return f"Xid {code} ({_MEANINGS[code]})" if code in _MEANINGS else f"Xid {code}"
