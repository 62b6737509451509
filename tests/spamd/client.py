"""A scripted spamd client."""

import socket


def encode_request(command, raw, *headers, version="1.5"):
    lines = [f"{command} SPAMC/{version}", *headers, f"Content-length: {len(raw)}", "", ""]
    return "\r\n".join(lines).encode() + raw


def read_response(client):
    with client.makefile("rb") as replies:
        return replies.read()


def send_raw_request(spamd, request_bytes):
    client = spamd.connect()
    client.sendall(request_bytes)
    client.shutdown(socket.SHUT_WR)
    return read_response(client)


def send_request(spamd, *arguments, **options):
    return send_raw_request(spamd, encode_request(*arguments, **options))
