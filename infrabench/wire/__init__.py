"""The protocol between agent and collector."""

import os

# Both are read when grpc loads. Workers are started with exec, so its fork handlers only get in
# the way, and its own log lines mean nothing to users.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

PROTOCOL = 1
MAX_MESSAGE_BYTES = 4 * 2**20
