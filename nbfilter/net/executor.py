"""Tags small messages on the event loop, and large ones or ones with attachments on a thread."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from nbfilter.mail.mime import may_have_attachments
from nbfilter.mail.tagging import TaggedMessage
from nbfilter.net.interfaces import MessageTagger

# Up to this size, tagging takes less time than a handoff to a thread. This is a deliberate trade: while the
# filter replays new training examples, which can run SQL and wait briefly for the replay lock, the event
# loop is blocked, and with it every connection of the worker.
MAX_INLINE_BYTES = 256 * 1024


def prepare_tagging(
    tagger: MessageTagger, raw: bytes, via: str
) -> Callable[[str | None], Awaitable[TaggedMessage]]:
    """Return a coroutine function that tags `raw` for a user. All its calls share one parse of `raw`.

    Messages over MAX_INLINE_BYTES or with attachments, which can be slow to decode, are tagged
    one at a time.
    """
    tag_synchronously = tagger.prepare_tagging(raw, via)
    is_inline = len(raw) <= MAX_INLINE_BYTES and not may_have_attachments(raw)

    async def tag_for_user(user: str | None) -> TaggedMessage:
        if is_inline:
            return tag_synchronously(user)
        return await asyncio.get_running_loop().run_in_executor(_get_executor(), tag_synchronously, user)

    return tag_for_user


async def tag_message(tagger: MessageTagger, raw: bytes, user: str | None, via: str) -> TaggedMessage:
    """Return `raw` tagged for its only `user`."""
    return await prepare_tagging(tagger, raw, via)(user)


@cache  # Created on first use, and so after the fork.
def _get_executor() -> ThreadPoolExecutor:
    # More threads would be no faster under the GIL, and each retains the memory that it has used.
    return ThreadPoolExecutor(1, "large mail")
