"""Points the InfiniBand sensor at the tree that a test made."""

import os
from pathlib import Path

from infrabench.sensors import infiniband

infiniband.CARDS = Path(os.environ["RDMA_CARDS"])
