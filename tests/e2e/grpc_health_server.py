"""A gRPC server with nothing but the standard health service, in which only `orders` is serving.

usage: grpc_health_server.py ADDRESS
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc


def main(address: str) -> None:
    servicer = health.HealthServicer()
    servicer.set("orders", health_pb2.HealthCheckResponse.SERVING)
    servicer.set("payments", health_pb2.HealthCheckResponse.NOT_SERVING)
    server = grpc.server(ThreadPoolExecutor(2))
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
