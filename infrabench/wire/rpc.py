"""grpc, loaded after this package has set its environment, and the generated service."""

import grpc
from grpc.aio import Channel

from infrabench.wire import MAX_MESSAGE_BYTES
from infrabench.wire.infrabench_pb2_grpc import CollectorStub, add_CollectorServicer_to_server

__all__ = ["OPTIONS", "Channel", "CollectorStub", "add_CollectorServicer_to_server", "grpc"]

OPTIONS = [("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)]
