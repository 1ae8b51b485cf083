"""TallyFinisher, applied to whole snapshots."""

from dataclasses import replace

from asyncbench.engine.events import Snapshot
from asyncbench.metrics.fold import TallyFinisher


class Sealer(TallyFinisher):
    def seal(self, snapshot: Snapshot) -> Snapshot:
        return replace(snapshot, tally=self.finish(snapshot.tally))
