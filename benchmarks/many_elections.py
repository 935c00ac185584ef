"""Holds many locks in one process. Arguments: KUBECONFIG COUNT. Prints `won` and `lost` lines."""

import asyncio
import sys

import tenure

kubeconfig, count = sys.argv[1], int(sys.argv[2])


async def hold(number: int) -> None:
    try:
        async with tenure.lead(f"default/of-{count}-{number}", kubeconfig=kubeconfig):
            print("won", flush=True)
            await asyncio.Future()
    except tenure.LeadershipLost:
        print("lost", flush=True)


async def main() -> None:
    await asyncio.gather(*map(hold, range(count)))


asyncio.run(main())
