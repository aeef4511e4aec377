"""Says in a few sentences why a key became the examples that it did, or none."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from jobs.evidence.outcomes import REASONS
from jobs.evidence.times import exact_moment
from jobs.explain.story import Action, Example, LeftOut, Request, Story
from jobs.sampling.wording import counted, listed, share
from pipeline.job import Job

_MISSES = {
    "outside": "outside the window",
    "late": "came after the window had closed",
    "ignored": "of a type that no label names",
    "repeat": "with the id of an earlier one",
    "invalid": "rejected as invalid",
    "too_large": "rejected as too large",
    "no_features": "rejected, as no request with this key and item was there",
}


def verdict(job: Job, story: Story) -> list[str]:
    requests = [request for request in story.requests if request.outcome != "duplicate"]
    sentences = []
    if replayed := [example for example in story.examples if example.state == "replayed"]:
        sentences.append(f"`fifojoin replay` has written {_kinds(job, replayed)} for it.")
    elif any(logged.is_replayed for logged in (*story.requests, *story.actions)):
        sentences.append("It was replayed, but no example with this key was found in the replays' output.")
    is_replayed = bool(sentences)
    # The rest is what the job itself did.
    story = replace(story, examples=[example for example in story.examples if example.state != "replayed"])
    own_account = [s for request in requests for s in _of_request(job, story, request, is_replayed)]
    first, *rest = own_account or _of_no_request(job, story)
    sentences += [f"In the job itself: {first}" if is_replayed else first, *rest]
    if duplicates := len(story.requests) - len(requests):
        sentences.append(f"{counted(duplicates, 'later feature record')} with this key counted as duplicate.")
    own = {request.partition for request in story.requests}
    if own and (astray := {action.partition for action in story.actions} - own):
        sentences.append(
            f"The request is in partition {min(own)} and it has actions in partition {min(astray)}, so they "
            "cannot meet. Produce both logs with the same key and partitioner, or set route = true under "
            "[actions]."
        )
    misses = Counter(a.outcome for a in story.actions if a.outcome in _MISSES and not a.is_replayed)
    if requests and misses:
        parts = ", ".join(f"{count:,} {_MISSES[outcome]}" for outcome, count in misses.items())
        sentences.append(f"Actions that did not count{' in the job' * is_replayed}: {parts}.")
    return sentences


def _of_no_request(job: Job, story: Story) -> Iterator[str]:
    coverage = story.coverage.get("features")
    if story.examples:
        yield f"The output has {_kinds(job, story.examples)} with this key, but its request was not found."
    elif coverage is None:
        yield "No example with this key was found."
    elif coverage.searched < coverage.offsets:
        yield "No request with this key was found in the part of the features that was searched."
    else:
        yield "Kafka has no request with this key. It was never logged, is still to come, or was deleted."
    outcomes = Counter(action.outcome for action in story.actions)
    if outcomes["waiting"]:
        yield f"Waiting for it: {counted(outcomes['waiting'], 'action')}."
    if outcomes["no_features"]:
        yield f"Rejected, as it did not come within the TTL: {counted(outcomes['no_features'], 'action')}."


def _of_request(job: Job, story: Story, request: Request, is_replayed: bool) -> Iterator[str]:
    examples = [example for example in story.examples if example.time_ms == request.time_ms]
    if request.outcome in REASONS:
        tense = "was" if request.is_committed and not _is_open(request) else "will be"
        yield f"The feature record {tense} rejected as {request.outcome}: {request.error}."
        if examples:
            yield f"The output has {_kinds(job, examples)} of it."
        elif not is_replayed:
            yield "So it has no example. Once the cause is mended, try `fifojoin replay`."
    elif request.outcome == "before_start":
        yield "No example: the request is older than the `start` from which this job began to read."
    elif request.outcome == "skipped" and not examples:
        yield "No example: the job's actions begin after this window does, so a negative could be false."
    else:
        yield from _of_window(job, request, examples, story.actions)


def _is_open(request: Request) -> bool:
    return bool(request.window and request.window.closes_at_ms and not request.window.is_closed)


def _of_window(
    job: Job, request: Request, examples: Sequence[Example], actions: Sequence[Action]
) -> Iterator[str]:
    window = request.window
    assert window, "a request that the join has taken has a window"
    if not request.is_committed:
        yield "No commit has covered the request yet."
    elif _is_open(request):
        clock = (
            "not set yet"
            if window.actions_clock_ms is None
            else f"at {exact_moment(window.actions_clock_ms)}"
        )
        closes = exact_moment(window.closes_at_ms or 0)
        yield f"The window is open. It closes when the actions clock, {clock}, passes {closes}."
    inside = sum(
        a.outcome == "joined" and window.start_ms <= (a.time_ms or 0) <= window.end_ms for a in actions
    )
    because = (
        f"{counted(inside, 'action')} counted in its window" if inside else "no action counted in its window"
    )
    if done := [example for example in examples if example.state != "forecast"]:
        yield f"It became {_kinds(job, done)}: {because}."
    if forecast := [example for example in examples if example.state == "forecast"]:
        yield f"If nothing more comes, it will give {_kinds(job, forecast)}: {because}."
    if names := sorted({example.correction for example in examples if example.correction}):
        yield f"An action for {listed(names)} came after the window, but within correct_until."
    for why, items in request.left_out.items():
        what = (
            f"{counted(len(items), 'item')} ({listed(items, 5)})"
            if job.features.items
            else "the request itself"
        )
        yield f"No example for {what}{' so far' * _is_open(request)}: {_why(job, why)}."
    if not (examples or request.left_out):
        is_on_close = job.join.emit == "on_close"
        yield f"No example: {'the request lists no items' if is_on_close else because}."


def _why(job: Job, why: LeftOut) -> str:
    return {
        "sampled_out": f"negative, and negative_rate keeps only {share(job.join.negative_rate, 1)} of those",
        "not_exposed": f'no "{job.join.exposure}" action in the window, which `exposure` asks for',
        "dropped_by_hook": f"the hook {job.output.transform} returned None",
    }[why]


def _kinds(job: Job, examples: Sequence[Example]) -> str:
    noun = "list item" if job.output.listwise else "example"
    kinds = Counter(
        "correction" if e.correction else f"positive {noun}" if any(e.labels.values()) else f"negative {noun}"
        for e in examples
    )
    return " and ".join(counted(count, kind) for kind, count in kinds.items())
