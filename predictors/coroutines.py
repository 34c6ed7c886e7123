"""Combinators for coroutines that yield batches of requests and receive batches of responses.

Merging the batches of many coroutines keeps all workers busy, while each coroutine stays sequential.
"""

from collections.abc import Callable, Generator, Sequence
from itertools import islice

type BatchCoroutine[Request, Response, Result] = Generator[list[Request], list[Response], Result]
"""Yields lists of requests, is sent the responses in the same order, and returns a result."""


def gather_requests[Request, Response, Result](
    coroutines: Sequence[BatchCoroutine[Request, Response, Result]],
) -> BatchCoroutine[Request, Response, list[Result]]:
    """Advance all `coroutines` in step, yield each round's requests as one list, and return all results."""
    results: dict[int, Result] = {}
    responses: dict[int, list[Response] | None] = dict.fromkeys(range(len(coroutines)))
    while True:
        requests = {}
        for index, response_batch in responses.items():
            try:
                requests[index] = _advance_coroutine(coroutines[index], response_batch)
            except StopIteration as stop:
                results[index] = stop.value
        if not requests:
            return [results[index] for index in range(len(coroutines))]
        merged = iter((yield [request for batch in requests.values() for request in batch]))
        responses = {index: list(islice(merged, len(batch))) for index, batch in requests.items()}


def delegate_requests[Request, Response, Result, OuterRequest, OuterResponse](
    handler: Callable[[list[Request]], BatchCoroutine[OuterRequest, OuterResponse, list[Response]]],
    coroutine: BatchCoroutine[Request, Response, Result],
) -> BatchCoroutine[OuterRequest, OuterResponse, Result]:
    """Run `coroutine`, passing each of its batches to `handler`, and yield the handler's own requests."""
    responses: list[Response] | None = None
    while True:
        try:
            requests = _advance_coroutine(coroutine, responses)
        except StopIteration as stop:
            return stop.value
        responses = yield from handler(requests)


def run_coroutine[Request, Response, Result](
    handler: Callable[[list[Request]], list[Response]], coroutine: BatchCoroutine[Request, Response, Result]
) -> Result:
    """Run `coroutine` to completion, with the responses that `handler` returns, and return its result."""
    responses: list[Response] | None = None
    while True:
        try:
            requests = _advance_coroutine(coroutine, responses)
        except StopIteration as stop:
            return stop.value
        responses = handler(requests)


def _advance_coroutine[Request, Response, Result](
    coroutine: BatchCoroutine[Request, Response, Result], responses: list[Response] | None
) -> list[Request]:
    """Send `responses` to `coroutine`, or start it if they are `None`, and return its next batch."""
    return next(coroutine) if responses is None else coroutine.send(responses)
