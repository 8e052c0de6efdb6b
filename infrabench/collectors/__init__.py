"""The receiving side: gRPC service, run coordination and the store."""
