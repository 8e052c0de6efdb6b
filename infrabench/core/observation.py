"""What the passive sensors report."""

from infrabench.core.inventory import Driver, Port
from infrabench.core.records import Record
from infrabench.core.series import Sample


class XidSeen(Record, kw_only=True):
    pci_address: str  # domain:bus:device
    code: int
    age: float = 0  # seconds


class Observation(Record, kw_only=True, omit_defaults=True):
    """One reading of one sensor."""

    sensor: str
    seconds: float = 0
    error: str = ""
    doing: str = ""  # announced before a call that may hang; such a line holds nothing else
    samples: list[Sample] = []
    driver: Driver | None = None
    loads: list[dict[str, float | None]] = []  # of each of the driver's GPUs
    pci_gpus: int = 0
    ports: list[Port] = []
    xids: list[XidSeen] = []
    failing_disks: list[str] = []


class XidEvent(Record, kw_only=True):
    """A burst of Xids on one GPU."""

    pci_address: str
    codes: list[int]
    last: float  # on the monotonic clock
