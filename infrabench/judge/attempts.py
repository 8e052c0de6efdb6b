"""Of a step that ran more than once on a node, only the latest attempt's speeds count."""

import msgspec

from infrabench.core.metrics import CATALOG
from infrabench.core.records import Measurement, Outcome
from infrabench.core.run import Run


def _shows_corruption(result: Measurement | Outcome) -> bool:
    if isinstance(result, Outcome):
        return result.status == "wrong"
    return (
        bool(result.value) and result.metric in CATALOG and CATALOG[result.metric].better == "zero"
    )


def settled(run: Run) -> Run:
    """Earlier attempts move to `superseded`. Wrong results, Xids and traces are never set aside."""
    results: list[Measurement | Outcome] = [*run.measurements, *run.outcomes]
    latest: dict[tuple[str, str], int] = {}
    in_rounds = {step.probe for step in run.plan.steps if step.spans_nodes}
    for result in (r for r in results if r.attempt and r.step not in in_rounds):
        key = result.node, result.step
        latest[key] = max(result.attempt, latest.get(key, 0))
    if not latest:
        return run

    def stands(result: Measurement | Outcome) -> bool:
        return result.attempt >= latest.get((result.node, result.step), 0) or _shows_corruption(
            result
        )

    return msgspec.structs.replace(
        run,
        measurements=list(filter(stands, run.measurements)),
        outcomes=list(filter(stands, run.outcomes)),
        superseded=[*run.superseded, *(result for result in results if not stands(result))],
    )
