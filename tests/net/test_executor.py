"""A message that can be slow to decode is not tagged on the event loop."""

import asyncio
import threading

import pytest

from nbfilter.net.executor import tag_message


@pytest.mark.parametrize(("content_type", "is_inline"), [(b"text/plain", True), (b"application/pdf", False)])
def test_only_a_message_without_attachments_is_tagged_inline(empty_filter, content_type, is_inline):
    threads = []
    empty_filter.observers.append(lambda event: threads.append(threading.current_thread()))
    asyncio.run(tag_message(empty_filter, b"Content-Type: %s\n\ntext" % content_type, None, "test"))
    assert [thread is threading.current_thread() for thread in threads] == [is_inline]
