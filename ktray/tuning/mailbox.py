"""The actor through which a Ray Train worker group takes orders and answers them."""

import asyncio
from typing import Any


class Mailbox:
    def __init__(self, workers: int) -> None:
        self.orders: list[asyncio.Queue[Any]] = [asyncio.Queue() for _ in range(workers)]
        self.answers: asyncio.Queue[Any] = asyncio.Queue()

    async def order(self, order: Any) -> Any:
        """Give every worker the order, and return the first answer."""
        for queue in self.orders:
            queue.put_nowait(order)
        return await self.answers.get()

    async def next_order(self, rank: int, answer: Any = None) -> Any:
        if answer is not None:
            self.answers.put_nowait(answer)
        return await self.orders[rank].get()
