"""A small in-memory IMAP server on loopback, for the behavior of providers that Dovecot does not have."""

import shlex
import socketserver
from base64 import b64decode
from contextlib import suppress
from imaplib import Time2Internaldate
from threading import Lock, Thread
from time import time

from tests.support.imap import PASSWORD


class ScriptedServer(socketserver.ThreadingTCPServer):
    """Serves `folders`, a map from each name to its attributes. `requires_id` imitates 163.com."""

    daemon_threads = True

    def __init__(self, folders, capabilities, requires_id=False):
        super().__init__(("127.0.0.1", 0), _Session)
        self.attributes, self.capabilities, self.requires_id = dict(folders), capabilities, requires_id
        self.folders = {name: {} for name in folders}  # the content and the date of each message, by UID
        self.commands, self.lock, self.next_uid = [], Lock(), 1
        self.url = f"imap://ann@127.0.0.1:{self.server_address[1]}"
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def add_message(self, raw, *folders):
        with self.lock:
            self.store_message((raw, Time2Internaldate(time())), folders)

    def store_message(self, message, folders):
        for folder in folders:
            self.folders[folder][self.next_uid] = message
            self.next_uid += 1

    def move_message(self, raw, target):
        """Like a move to or from Gmail's Spam, this removes every other label."""
        for messages in self.folders.values():
            for uid in [uid for uid in messages if messages[uid][0] == raw]:
                message = messages.pop(uid)
        self.store_message(message, [target])

    def list_contents(self, folder):
        with self.lock:
            return [raw for raw, _ in self.folders[folder].values()]


class _Session(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    has_id = False

    def handle(self):
        with suppress(ConnectionError):
            self.send_line("* OK ready")
            for line in self.rfile:
                tag, *words = shlex.split(line.decode())
                with self.server.lock:
                    self.server.commands.append(" ".join(words))
                    self.send_line(f"{tag} {self.execute_command(words) or 'OK done'}")

    def send_line(self, text):
        self.wfile.write(text.encode("latin-1") + b"\r\n")

    def execute_command(self, words):
        server = self.server
        match words:
            case ["CAPABILITY"]:
                self.send_line(f"* CAPABILITY IMAP4rev1 {server.capabilities}")
            case ["LOGIN", _, password]:
                return None if password == PASSWORD else f"NO {password} is not the password"
            case ["AUTHENTICATE", "XOAUTH2"]:
                self.send_line("+ ")
                is_valid = b64decode(self.rfile.readline()) == b"user=ann\x01auth=Bearer token\x01\x01"
                return None if is_valid else "NO invalid token"
            case ["ID", "(name", "nbfilter", *_]:
                self.has_id = True
                self.send_line("* ID NIL")
            case ["LIST", *_]:
                for name, attributes in server.attributes.items():
                    self.send_line(f'* LIST ({attributes}) "/" "{name}"')
            case ["CREATE", name]:
                server.attributes[name], server.folders[name] = "", {}
            case ["SUBSCRIBE", _]:
                pass
            case ["SELECT" | "EXAMINE", _] if server.requires_id and not self.has_id:
                return "NO SELECT Unsafe Login"
            case ["SELECT" | "EXAMINE", name]:
                self.messages = server.folders[name]
                self.send_line(f"* {len(self.messages)} EXISTS\r\n* OK [UIDVALIDITY 1] ok")
                self.send_line(f"* OK [UIDNEXT {server.next_uid}] ok")
            case ["STATUS", name, *_]:
                count = len(server.folders[name])
                self.send_line(
                    f'* STATUS "{name}" (UIDVALIDITY 1 UIDNEXT {server.next_uid} MESSAGES {count})'
                )
            case ["UID", "SEARCH", *criteria]:
                uids = [] if criteria in (["FLAGGED"], ["DELETED"]) else self.messages
                self.send_line(" ".join(["* SEARCH", *map(str, uids)]))
            case ["UID", "FETCH", uids, *items]:
                for uid in self.messages.keys() & map(int, uids.split(",")):
                    raw, date = self.messages[uid]
                    body = (
                        f" BODY[] {{{len(raw)}}}\r\n{raw.decode('latin-1')}"
                        if "BODY.PEEK[])" in items
                        else ""
                    )
                    self.send_line(
                        f"* {uid} FETCH (UID {uid} FLAGS () RFC822.SIZE {len(raw)} INTERNALDATE {date}{body})"
                    )
            case ["UID", "MOVE", uid, target]:
                server.move_message(self.messages[int(uid)][0], target)
            case _:
                return "BAD unknown command"
        return None
