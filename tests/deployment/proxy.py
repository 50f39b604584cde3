"""An outbound proxy like a hospital's. It alone knows the coordinator's name, and can be cut."""

import socket
import socketserver
import threading
from base64 import b64encode
from contextlib import suppress

COORDINATOR_NAME = "coordinator.test"


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, coordinator_port, login=None):
        super().__init__(("127.0.0.1", 0), Tunnel)
        self.coordinator_port, self.login = coordinator_port, login
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.targets, self.sockets = set(), []
        self.bytes_carried = 0
        self.is_cut = False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def cut(self):
        self.is_cut = True
        while self.sockets:
            with suppress(OSError):
                self.sockets.pop().shutdown(socket.SHUT_RDWR)

    def mend(self):
        self.is_cut = False

    def __exit__(self, *_):
        self.shutdown()
        self.cut()
        self.server_close()


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        proxy = self.server
        head = b"".join(iter(lambda: self.rfile.readline().rstrip(), b""))
        target = head.split()[1].decode()
        proxy.targets.add(target)
        if proxy.is_cut:
            return
        if proxy.login and b64encode(proxy.login.encode()) not in head:
            self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
        elif target != f"{COORDINATOR_NAME}:{proxy.coordinator_port}":
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
        else:
            address = ("127.0.0.1", proxy.coordinator_port)
            with suppress(OSError), socket.create_connection(address) as upstream:
                proxy.sockets += [upstream, self.connection]
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                back = (upstream, self.connection)
                threading.Thread(target=self.carry, args=back, daemon=True).start()
                self.carry(self.connection, upstream)

    def carry(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**16):
                self.server.bytes_carried += len(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
