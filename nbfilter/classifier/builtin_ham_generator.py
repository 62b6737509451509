"""Expand the model-written messages in the `builtin_ham` data directory into raw RFC 5322 mail.

`templates.toml` holds header sets, layouts and boilerplate, and documents the format of the other files.
Every choice derives from a hash of the message's source, so the output is the same in every process.
"""

import base64
import binascii
import hashlib
import html
import re
import tomllib
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from typing import Any

from nbfilter.util.filesystem import DATA_DIRECTORY

_MESSAGE_DIRECTORY = DATA_DIRECTORY / "builtin_ham"
_FIRST_DATE = datetime(2024, 1, 1, tzinfo=UTC)
_DATE_RANGE_SECONDS = 1090 * 86400
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_INLINE_LINK = re.compile(r"\[([^\]@]+)(?:@([\w.]+))?\]")
_BLOCK_TYPES = {"# ": "heading", "> ": "button", "! ": "image", "~ ": "preheader", "^ ": "small"}

type _Table = dict[str, Any]


class _Message:
    """One message's source, with the values of its template placeholders."""

    def __init__(self, source: str, profile: _Table, templates: _Table) -> None:
        first_line, *self.lines = source.strip().split("\n")
        name, domain, local_part, subject, *header_sets = first_line.split("|")
        if domain.startswith("."):
            domain = re.sub(r"[^a-z0-9]", "", name.lower()) + domain
        self.seed, self.profile, self.templates = first_line, profile, templates
        self.language = "zh" if re.search("[一-鿿]", subject) else "en"
        self.token_count = 0
        date = _FIRST_DATE + timedelta(seconds=self.derive_integer("date", _DATE_RANGE_SECONDS))
        self.values = {
            "name": name,
            "domain": domain,
            "local": local_part,
            "subject": _encode_header(subject),
            "display": f'"{name}"' if name.isascii() else _encode_header(name),
            "date": format_datetime(date),
            "year": str(date.year),
            "epoch": str(int(date.timestamp())),
            "stamp": f"{date:%Y%m%dT%H%M%S}Z",
            "start": f"{date + timedelta(days=5):%Y%m%dT%H}0000Z",
        }
        for key, options in templates["choices"].items():
            self.values[key] = self.choose_option(key, options)
        self.values["ip"] = ".".join(
            [self.values["network"], *(str(1 + self.derive_integer(octet, 253)) for octet in "ab")]
        )
        default_names = profile.get(f"header_sets_{self.language}") or profile["header_sets"]
        header_set_names: list[str] = header_sets or default_names
        self.header_set = templates["header_sets"][self.choose_option("headers", header_set_names)]
        self.values["from"] = self.expand_template(self.header_set.get("from", "{local}@{domain}"))

    def derive_integer(self, key: str, limit: int) -> int:
        """Return an integer in `range(limit)` that depends only on this message and `key`."""
        return int.from_bytes(hashlib.shake_128(f"{self.seed}/{key}".encode()).digest(8)) % limit

    def choose_option[T](self, key: str, options: list[T]) -> T:
        """Return the element of `options` that this message and `key` select."""
        return options[self.derive_integer(key, len(options))]

    def expand_template(self, template: str, **arguments: str) -> str:
        """Replace each placeholder in `template` with an argument, a message value or a new token."""
        values = self.values | arguments
        return _PLACEHOLDER.sub(
            lambda match: values[match[1]] if match[1] in values else self._generate_token(match[1]), template
        )

    def _generate_token(self, placeholder: str) -> str:
        alphabet, length = placeholder[0], int(placeholder[1:])
        self.token_count += 1
        digest = hashlib.shake_128(f"{self.seed}/{self.token_count}".encode()).digest(length)
        if alphabet == "n":
            return str(int.from_bytes(digest))[-length:]
        if alphabet == "b":
            return base64.b64encode(digest).decode()[:length]
        if alphabet == "u":
            return base64.urlsafe_b64encode(digest).decode()[:length]
        return {"x": digest.hex(), "X": digest.hex().upper()}[alphabet][:length]


def _encode_header(text: str) -> str:
    """Return `text` unchanged if it is ASCII, otherwise as folded RFC 2047 encoded words."""
    if text.isascii():
        return text
    chunks = (text[start : start + 14].encode() for start in range(0, len(text), 14))
    return "\n ".join(f"=?UTF-8?B?{base64.b64encode(chunk).decode()}?=" for chunk in chunks)


def _render_body(message: _Message, lines: list[str], layout: _Table, *, is_html: bool) -> str:
    """Render the markup in `lines` with the block templates of `layout`."""

    def render_link(label: str, host: str | None = None) -> str:
        url = f"https://{host}/{{u12}}" if host else message.header_set["url"]
        return message.expand_template(layout["link"], text=label, url=message.expand_template(url))

    blocks = []
    for line in lines:
        block_type = _BLOCK_TYPES.get(line[:2])
        text = line[2:] if block_type else line
        if is_html:
            text = html.escape(text, quote=False)
        text = _INLINE_LINK.sub(lambda match: render_link(match[1], match[2]), text)
        arguments = {"text": text}
        if block_type == "button":
            arguments["url"] = message.expand_template(message.header_set["url"])
        elif not block_type and " | " in text:
            block_type = "row"
            arguments["text"], _, arguments["value"] = text.partition(" | ")
        blocks.append(message.expand_template(layout[block_type or "paragraph"], **arguments))
    return message.expand_template(layout["document"], text="\n".join(blocks))


def _build_text_part(message: _Message, subtype: str, text: str) -> str:
    """Return a text MIME entity in one of the transfer encodings of the message's header set."""
    encoding = message.choose_option("encoding", message.header_set.get("encodings", ["quoted-printable"]))
    if encoding == "8bit" and max(map(len, text.encode().split(b"\n"))) > 998:
        encoding = "quoted-printable"
    if encoding == "base64":
        text = base64.encodebytes(text.encode()).decode()
    elif encoding == "quoted-printable":
        text = binascii.b2a_qp(text.encode()).decode()
    return f"Content-Type: text/{subtype}; charset=utf-8\nContent-Transfer-Encoding: {encoding}\n\n{text}\n"


def _build_multipart(message: _Message, subtype: str, parts: list[str]) -> str:
    """Return a multipart entity that contains `parts`, or the part itself if there is only one."""
    if len(parts) == 1:
        return parts[0]
    boundary = message.expand_template(message.header_set.get("boundary", "{x40}"))
    body = "".join(f"--{boundary}\n{part}\n" for part in parts)
    return f'Content-Type: multipart/{subtype};\n boundary="{boundary}"\n\n{body}--{boundary}--\n'


def _build_message(message: _Message) -> bytes:
    """Return the headers and MIME body of `message`, with LF line endings as in a maildir."""
    templates, profile = message.templates, message.profile

    def choose_boilerplate(position: str) -> list[str]:
        boilerplate = templates["boilerplate"]
        pools = boilerplate[message.language] | boilerplate.get(message.values["domain"].split(".")[-1], {})
        choices = (message.choose_option(pool, pools[pool]) for pool in profile.get(position, []))
        return [line for choice in choices for line in message.expand_template(choice).splitlines()]

    content = [line for line in message.lines if not line.startswith("+")]
    lines = choose_boilerplate("header") + content + choose_boilerplate("footer")
    alternatives = []
    for subtype in message.choose_option("format", profile["formats"]).split("+"):
        layout_name = message.choose_option("layout", profile["layouts"]) if subtype == "html" else "plain"
        layout = templates["layouts"]["default"] | templates["layouts"][layout_name]
        text = _render_body(message, lines, layout, is_html=subtype == "html")
        alternatives.append(_build_text_part(message, subtype, text))
    parts, container = [_build_multipart(message, "alternative", alternatives)], "mixed"
    for line in message.lines:
        if line.startswith("+"):
            part_type, *arguments = line[1:].split("|")
            part = templates["parts"][part_type]
            named_arguments = dict(zip(part["parameters"], arguments, strict=True))
            parts += [message.expand_template(entity, **named_arguments) for entity in part["entities"]]
            container = part.get("container", container)
    header_blocks = [
        message.header_set["headers"],
        *(templates["headers"][key] for key in profile["headers"]),
    ]
    headers = message.expand_template("".join(header_blocks) + "MIME-Version: 1.0\n")
    return (headers + _build_multipart(message, container, parts)).encode()


def generate_builtin_ham() -> list[tuple[str, bytes]]:
    """Return the kind and the raw RFC 5322 bytes of each built-in legitimate message, in a fixed order."""
    paths = sorted(_MESSAGE_DIRECTORY.glob("*.toml"), key=lambda path: path.name)
    documents = {path.stem: tomllib.loads(path.read_text(encoding="utf-8")) for path in paths}
    templates = documents.pop("templates")
    return [
        (group["kind"], _build_message(_Message(source, templates["profiles"][group["profile"]], templates)))
        for document in documents.values()
        for group in document["group"]
        for source in f"\n{group['messages']}".split("\n@")[1:]
    ]
