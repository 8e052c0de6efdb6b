"""A plan and everything that was reported under it."""

from datetime import datetime

from infrabench.core.inventory import Driver, Host, Inventory, Runtime
from infrabench.core.plan import HEALTH, Plan
from infrabench.core.records import Measurement, Outcome, Record, Trace, Unsupported, Xid, decoder

Event = Measurement | Unsupported | Trace | Xid | Outcome | Host | Driver | Runtime
decode_event = decoder(Event).decode


class Run(Record, kw_only=True):
    id: str
    started: datetime
    finished: datetime | None = None
    version: str  # of the infrabench that made the plan
    plan: Plan
    inventory: dict[str, Inventory] = {}
    measurements: list[Measurement] = []
    unsupported: list[Unsupported] = []
    outcomes: list[Outcome] = []
    xids: list[Xid] = []
    traces: list[Trace] = []

    def node(self, name: str) -> Inventory:
        return self.inventory.get(name) or Inventory()

    def add(self, event: Event) -> None:
        match event:
            case Measurement():
                self.measurements.append(event)
            case Outcome():
                self.outcomes.append(event)
            case Trace():
                self.traces.append(event)
            case Unsupported():
                self.unsupported.append(event)
            case Xid():
                self.xids.append(event)
            case _:
                self._describe(self.inventory.setdefault(event.node, Inventory()), event)

    @staticmethod
    def _describe(inventory: Inventory, event: Host | Driver | Runtime) -> None:
        if isinstance(event, Host):
            inventory.host = event
        elif isinstance(event, Runtime):
            inventory.runtime = event
        elif event.step == HEALTH:
            inventory.driver_after = event
        else:
            inventory.driver = event

    def whole_traces(self) -> list[Trace]:
        """The traces with their pieces joined."""
        whole: dict[tuple[str, str, str, str], Trace] = {}
        for piece in self.traces:
            key = (piece.node, piece.device, piece.step, piece.name)
            if key not in whole:
                whole[key] = Trace(
                    node=key[0], device=key[1], step=key[2], name=key[3], times=[], signals={}
                )
            whole[key].times += piece.times
            for signal, values in piece.signals.items():
                whole[key].signals.setdefault(signal, []).extend(values)
        return list(whole.values())
