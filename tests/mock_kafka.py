"""Serve librdkafka's mock cluster on loopback: print its address, and then obey one command for each line of input."""

import ctypes
import sys
from pathlib import Path

import confluent_kafka


def main():
    package = Path(confluent_kafka.__file__).parent
    [path] = [*package.parent.glob("confluent_kafka.libs/librdkafka*"), *package.glob(".dylibs/librdkafka*")]
    library = ctypes.CDLL(str(path))
    library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    owner = ctypes.c_void_p(library.rd_kafka_new(0, None, ctypes.create_string_buffer(512), ctypes.c_size_t(512)))
    cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(owner, 1))
    library.rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0)
    print(library.rd_kafka_mock_cluster_bootstraps(cluster).decode(), flush=True)
    for line in sys.stdin:
        name, *words = line.split()
        arguments = [int(word) if word.isdecimal() else word.encode() for word in words]
        print(getattr(library, f"rd_kafka_mock_{name}")(cluster, *arguments), flush=True)


if __name__ == "__main__":
    main()
