import socket

from tests.fifokv.series.queries import T, query
from tests.jobs.serve.nodes import HOST


def test_put_lines_are_stored_beside_the_redis_port_and_outlive_a_stop(nodes):
    node = nodes.start("--put", "0").ready()
    port = int(node.logged(rf"put lines for table 'metrics' on {HOST}:(\d+)")[1])
    with socket.create_connection((HOST, port), timeout=60) as client, client.makefile() as replies:
        client.sendall(b"put cpu %d 1.5 host=a\nput cpu\n" % T)
        assert replies.readline().startswith("put: line 2: it is too short")
        assert node.client().ping()
        assert node.stop() == 0
    assert query(node.path, "SELECT * FROM metrics") == [("cpu", T, "a", 1.5)]


def test_put_is_refused_on_a_read_only_node(nodes):
    node = nodes.start("--put", "0", "--read-only")
    assert node.wait() == 2 and "Give one of the two" in node.log
