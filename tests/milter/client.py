"""A scripted mail server: the client side of the milter protocol."""

import struct


class MilterClient:
    """Offers no options, so every command gets a reply and header values have no leading space."""

    def __init__(self, milter):
        self.socket = milter.connect()
        self.write(b"O", struct.pack("!III", 2, 0x3F, 0))
        assert self.read() == b"O" + struct.pack("!III", 2, 0x11, 0)

    def write(self, command, data=b""):
        self.socket.sendall(struct.pack("!I", len(data) + 1) + command + data)

    def read(self):
        length = self.socket.recv(4)
        return length and self.socket.recv(int.from_bytes(length))

    def send_and_expect_continue(self, command, data=b""):
        self.write(command, data)
        assert self.read() == b"c"

    def send_message(self, raw):
        headers, _, body = raw.partition(b"\n\n")
        self.write(b"D", b"Mi\0queue-id\0")
        self.send_and_expect_continue(b"M", b"<\xd6\xd0@example.org>\0SIZE=1\0")
        self.send_and_expect_continue(b"R", b"<\xff@example.test>\0")
        for line in headers.split(b"\n"):
            self.send_and_expect_continue(b"L", line.replace(b": ", b"\0", 1) + b"\0")
        self.send_and_expect_continue(b"N")
        self.send_and_expect_continue(b"B", body.replace(b"\n", b"\r\n"))

    def end_message(self):
        """Send end-of-message. Return the header edits, followed by the final reply."""
        self.write(b"E")
        replies = [self.read()]
        while replies[-1][:1] in (b"i", b"m"):
            replies.append(self.read())
        return replies
