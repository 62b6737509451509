"""A scripted SMTP/LMTP client and a scriptable next hop. Both block, and share no code with the proxy."""

import contextlib
import re
import socket
import socketserver
import threading
from dataclasses import dataclass, field
from types import SimpleNamespace

from nbfilter.config.addresses import RelayAddress, SocketAddress

TIMEOUT_SECONDS = 20
ALL_EXTENSIONS = (
    "PIPELINING",
    "SIZE",
    "8BITMIME",
    "SMTPUTF8",
    "DSN",
    "ENHANCEDSTATUSCODES",
    "XFORWARD NAME ADDR PROTO HELO",
)
HANG = object()  # A scripted reply: send nothing until the peer disconnects.
DROP = object()  # A scripted reply: close the connection.


def encode_smtp_data(message):
    """Return `message` with CRLF line ends, dot-stuffing and the DATA terminator."""
    text = re.sub(rb"\r?\n", b"\r\n", message)
    if text and not text.endswith(b"\r\n"):
        text += b"\r\n"
    return (b"\r\n" + text).replace(b"\r\n.", b"\r\n..")[2:] + b".\r\n"


@dataclass
class Reply:
    """A reply code and the text of each line."""

    code: int
    lines: list


class SmtpClient:
    """Connects to `address` and reads the banner, then sends `greeting` unless it is None."""

    def __init__(self, address, greeting="EHLO", source=None):
        self.is_lmtp = False
        with contextlib.ExitStack() as cleanup:
            if address.socket_path:
                self.socket = cleanup.enter_context(socket.socket(socket.AF_UNIX))
                self.socket.settimeout(TIMEOUT_SECONDS)
                self.socket.connect(address.socket_path)
            else:
                self.socket = socket.create_connection((address.host, address.port), TIMEOUT_SECONDS, source)
            self._file = self.socket.makefile("rb")
            cleanup.callback(self.close)
            self.banner = self.read_reply()
            self.hello_reply = self.greet(greeting) if greeting and self.banner.code == 220 else None
            cleanup.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self._file.close()
        self.socket.close()

    def write(self, data):
        self.socket.sendall(data)

    def read_reply(self):
        """Read one reply. Raise ConnectionError at the end of the stream."""
        lines = []
        while True:
            line = self._file.readline()
            if not line:
                raise ConnectionError("the server closed the connection")
            lines.append(line[4:].removesuffix(b"\r\n").decode(errors="replace"))
            if line[3:4] != b"-":
                return Reply(int(line[:3]), lines)

    def read_reply_codes(self, count):
        """Read `count` replies and return their codes."""
        return [self.read_reply().code for _ in range(count)]

    def send_command(self, line):
        """Send `line` and return its reply."""
        self.write(line.encode(errors="surrogateescape") + b"\r\n")
        return self.read_reply()

    def greet(self, greeting):
        self.is_lmtp = greeting == "LHLO"
        return self.send_command(f"{greeting} client.example")

    def start_tls(self, context, hostname="localhost"):
        assert self.send_command("STARTTLS").code == 220
        self.wrap_with_tls(context, hostname)

    def wrap_with_tls(self, context, hostname="localhost"):
        self._file.close()
        self.socket = context.wrap_socket(self.socket, server_hostname=hostname)
        self._file = self.socket.makefile("rb")

    def begin_transaction(self, sender="sender@example.org", recipients=("alice@example.test",)):
        """Send MAIL, RCPT and DATA, and assert that each is accepted."""
        commands = [f"MAIL FROM:<{sender}>", *(f"RCPT TO:<{name}>" for name in recipients)]
        for command, code in [*((command, 250) for command in commands), ("DATA", 354)]:
            reply = self.send_command(command)
            assert reply.code == code, (command, reply)

    def send_message(self, message, sender="sender@example.org", recipients=("alice@example.test",)):
        """Run a transaction. Return the final codes: one for SMTP, or one per recipient for LMTP."""
        self.begin_transaction(sender, recipients)
        self.write(encode_smtp_data(message))
        return self.read_reply_codes(len(recipients) if self.is_lmtp else 1)

    def is_closed(self):
        try:
            return self._file.read(1) == b""
        except ConnectionError:
            return True


@dataclass
class ReceivedMessage:
    """One transaction. Commands are whole lines, and `data` is unstuffed."""

    mail_command: str = ""
    rcpt_commands: list = field(default_factory=list)
    xforward: list = field(default_factory=list)
    data: bytes = b""
    tls: bool = False

    @property
    def recipients(self):
        return [re.search("<(.*)>", line)[1] for line in self.rcpt_commands]


class SmtpSink:
    """A next hop at `address` (default: a free loopback port) that records all commands and messages.

    Like the most lenient servers, it accepts a bare LF or CR next to a dot as a line end.
    `messages` holds each transaction that reached its terminator, whatever the reply was.
    """

    def __init__(self, is_lmtp=False, extensions=ALL_EXTENSIONS, address=None, tls=None):
        self.is_lmtp, self.extensions, self.tls = is_lmtp, extensions, tls
        self.messages, self.commands = [], []
        self.connection_count = 0
        self.open_sockets = set()
        self._rules = []
        self._condition = threading.Condition()
        address = address or SocketAddress("127.0.0.1", 0)
        if address.socket_path:
            self._server = _UnixServer(address.socket_path, _SinkConnection)
        else:
            self._server = _TCPServer((address.host, address.port), _SinkConnection)
            address = SocketAddress(*self._server.server_address)
        self._server.sink = self
        self.address, self.relay = address, RelayAddress(is_lmtp, address)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self.drop_connections()

    def drop_connections(self):
        for connection in list(self.open_sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def script_reply(self, prefix, reply, times=None):
        """Reply to commands that start with `prefix`, at most `times` times.

        `reply` is text, HANG, DROP, or a function that returns one of them. There are two pseudo-commands:
        "CONNECT", and "END <first recipient>" after the terminator (in LMTP, one for each recipient).
        """
        self._rules.append(SimpleNamespace(prefix=prefix, reply=reply, remaining_uses=times))

    def wait_until(self, condition):
        """Block until `condition()` is true. It is evaluated after each change to the sink's state."""
        with self._condition:
            assert self._condition.wait_for(condition, TIMEOUT_SECONDS), (
                f"timed out after {TIMEOUT_SECONDS} s"
            )

    @contextlib.contextmanager
    def notify_change(self):
        with self._condition:
            yield
            self._condition.notify_all()

    def get_scripted_reply(self, line, default_reply):
        with self.notify_change():
            self.commands.append(line)
            matching_rules = (rule for rule in self._rules if line.startswith(rule.prefix))
            rule = next((rule for rule in matching_rules if rule.remaining_uses != 0), None)
            if rule and rule.remaining_uses:
                rule.remaining_uses -= 1
        reply = rule.reply if rule else default_reply
        return reply() if callable(reply) else reply


class _TCPServer(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 128


class _UnixServer(_TCPServer):
    address_family = socket.AF_UNIX


class _SinkConnection(socketserver.BaseRequestHandler):
    def handle(self):
        self.sink, self.is_encrypted = self.server.sink, False
        self.file = self.request.makefile("rb")
        with self.sink.notify_change():
            self.sink.connection_count += 1
            self.sink.open_sockets.add(self.request)
        try:
            with contextlib.suppress(OSError):
                self.handle_commands()
        finally:
            with self.sink.notify_change():
                self.sink.open_sockets.discard(self.request)
            self.file.close()
            self.request.close()

    def send_reply(self, line, default_reply="250 2.0.0 fine"):
        reply = self.sink.get_scripted_reply(line, default_reply)
        if reply is HANG:
            self.file.read()
        if reply is HANG or reply is DROP:
            raise ConnectionError
        self.request.sendall(reply.encode() + b"\r\n")
        return reply[0] in "23"

    def handle_commands(self):
        self.send_reply("CONNECT", "220 sink")
        transaction = ReceivedMessage()
        while line := self.file.readline().rstrip(b"\r\n").decode(errors="surrogateescape"):
            verb = line.partition(" ")[0].upper()
            if verb == ("LHLO" if self.sink.is_lmtp else "EHLO"):
                ehlo_lines = ["sink", *self.sink.extensions, *(["STARTTLS"] if self.sink.tls else [])]
                self.send_reply(line, "".join(f"250-{name}\r\n" for name in ehlo_lines) + "250 HELP")
            elif verb == "STARTTLS" and self.send_reply(line, "220 go ahead"):
                self.wrap_with_tls()
            elif verb == "XFORWARD":
                transaction.xforward += [line] * self.send_reply(line)
            elif verb == "MAIL" and not transaction.mail_command:
                transaction.mail_command = line if self.send_reply(line) else ""
            elif verb == "RCPT" and transaction.mail_command:
                transaction.rcpt_commands += [line] * self.send_reply(line)
            elif verb == "DATA" and transaction.rcpt_commands:
                if self.send_reply(line, "354 go ahead"):
                    self.receive_message(transaction)
                    transaction = ReceivedMessage()
            elif verb in ("RSET", "HELO", "QUIT"):
                transaction = ReceivedMessage()
                self.send_reply(line, "221 bye" if verb == "QUIT" else "250 fine")
            else:
                self.send_reply(line, "503 5.5.1 not now")

    def wrap_with_tls(self):
        self.file.close()
        self.sink.open_sockets.discard(self.request)
        self.request = self.sink.tls.wrap_socket(self.request, server_side=True)
        self.sink.open_sockets.add(self.request)
        self.file, self.is_encrypted = self.request.makefile("rb"), True

    def receive_message(self, transaction):
        lines = []
        while not re.search(rb"(?:\A|\r)\.[\r\n]", line := self.file.readline()):
            if not line:
                raise ConnectionError
            lines.append(line.removeprefix(b"."))
        transaction.data, transaction.tls = b"".join(lines), self.is_encrypted
        with self.sink.notify_change():
            self.sink.messages.append(transaction)
        for recipient in transaction.recipients if self.sink.is_lmtp else transaction.recipients[:1]:
            self.send_reply(f"END <{recipient}>", "250 2.0.0 queued")
