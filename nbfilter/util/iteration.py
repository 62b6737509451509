"""Ordering and batching of items."""

from collections.abc import Callable, Iterable, Iterator, Sequence


def interleave[T](*sequences: Sequence[T]) -> list[T]:
    """Merge `sequences` so that the items of each are spread evenly through the result, in their order."""
    keyed = [((index + 0.5) / len(items), item) for items in sequences for index, item in enumerate(items)]
    return [item for _, item in sorted(keyed, key=lambda pair: pair[0])]


def batch_by_size[T](
    items: Iterable[T], get_size: Callable[[T], int], max_size: int, max_count: int | None = None
) -> Iterator[list[T]]:
    """Yield `items` in batches. A batch ends when its sizes reach `max_size` or it has `max_count` items."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += get_size(item)
        if size >= max_size or len(batch) == max_count:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def process_isolating_errors[T, R](
    process_batch: Callable[[Sequence[T]], Iterable[R]],
    items: Sequence[T],
    handle_error: Callable[[T, Exception], Iterable[R]],
) -> list[R]:
    """Return the results of `process_batch(items)`, so that one failing item does not affect the others.

    If the batch raises, each item is processed alone. An item that still raises contributes the results of
    `handle_error(item, error)`, which may raise to abort.
    """
    try:
        return list(process_batch(items))
    except Exception as error:
        if len(items) == 1:
            return list(handle_error(items[0], error))
    return [*process_isolating_errors(process_batch, [item], handle_error) for item in items]
