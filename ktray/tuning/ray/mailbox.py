"""The mailbox is a small Ray actor between a Tune actor and the workers of its Ray Train group.

Ray Train runs one function in each worker, and offers no way to call a worker afterwards. So the
Tune actor leaves each `FitPlan` here, and the workers fetch it and leave a `FitReport`. Both pass
as pickled bytes, so that the mailbox's process need not spend seconds on importing PyTorch.
"""

import asyncio


class Mailbox:
    """A queue of plans for each worker, and one queue of results."""

    def __init__(self, workers: int) -> None:
        self._plans: list[asyncio.Queue[bytes]] = [asyncio.Queue() for _ in range(workers)]
        self._results: asyncio.Queue[bytes] = asyncio.Queue()

    async def send_plan(self, plan: bytes) -> bytes:
        """Give every worker the plan, and wait for the first result. The Tune actor calls this."""
        for queue in self._plans:
            queue.put_nowait(plan)
        return await self._results.get()

    async def next_plan(self, rank: int, last_result: bytes | None) -> bytes:
        """Hand in a worker's last result, if any, and wait for its next plan. Workers call this."""
        if last_result is not None:
            self._results.put_nowait(last_result)
        return await self._plans[rank].get()
