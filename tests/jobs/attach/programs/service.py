"""An asyncio service that keeps something of each request, and is idle between them."""

import asyncio


class Service:
    def __init__(self):
        self.audit = []

    async def handle(self, reader, writer):
        self.audit.append(await reader.readexactly(2**16))
        writer.close()


async def main():
    server = await asyncio.start_server(Service().handle, "127.0.0.1", 0)
    print("ready")
    print(server.sockets[0].getsockname()[1])
    await server.serve_forever()


asyncio.run(main())
