"""Which sensors there are, for those who must not load them."""

import shutil

WAITING = ("xid_events", "kernel_log")  # These block until there is news, or for an interval.


def sensor_names(*, once: bool) -> list[str]:
    """A single reading leaves out those that need time to say anything."""
    standing = [] if once else ["host", "xid_events", *["smart"] * bool(shutil.which("smartctl"))]
    return ["nvml", "kernel_log", "infiniband", "mounts", *standing]
