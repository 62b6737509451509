"""The output of the document decoders."""

from dataclasses import dataclass, field


class LimitExceeded(BaseException):
    """A decoder reached a limit. Not an Exception, which libraries catch to recover from damaged input."""


@dataclass
class DocumentContent:
    """The text, link targets and parser flags of a document. Decoders append, so an error loses nothing."""

    max_text_length: int  # a decoder stops extracting text at this length; 0 extracts only links
    text: str = ""
    link_targets: list[str] = field(default_factory=list)
    parser_flags: list[str] = field(default_factory=list)

    @property
    def needs_text(self) -> bool:
        """Whether `text` is shorter than `max_text_length`."""
        return len(self.text) < self.max_text_length
