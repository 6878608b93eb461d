"""Phoenix without its gRPC port, which it opens on every interface whatever PHOENIX_HOST says.

run.py starts this in Phoenix's own environment.
"""

from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main


async def stay_closed(self: GrpcServer) -> None:
    pass


if __name__ == "__main__":
    GrpcServer.__aenter__ = stay_closed
    main()
