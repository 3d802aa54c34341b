import asyncio

from bnode.service.routes.context import SharedReads


def test_callers_share_a_reading_but_never_one_that_began_before_they_asked():
    async def scenario():
        reads, stored, seen = SharedReads(), [b"old"], []
        begun, may_end = asyncio.Event(), asyncio.Event()

        async def read():
            seen.append(value := stored[-1])
            begun.set()
            await may_end.wait()
            return value

        early = [asyncio.create_task(reads.get("page", read)) for _ in range(3)]
        await begun.wait()
        stored.append(b"new")
        late = asyncio.create_task(reads.get("page", read))
        early.pop().cancel()
        await asyncio.sleep(0)
        may_end.set()
        assert await asyncio.gather(*early, late) == [b"old", b"old", b"new"]
        assert seen == [b"old", b"new"]

    asyncio.run(scenario())
