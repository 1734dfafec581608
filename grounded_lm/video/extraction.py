"""Videos to features: decoding overlaps encoding, and a batch may span several videos."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from grounded_lm.errors import MediaError
from grounded_lm.video import blank, decode, sampling
from grounded_lm.video.preprocessing import Preprocessing
from grounded_lm.video.sampling import Segment, Span

if TYPE_CHECKING:
    from grounded_lm.video.encoders import Encoder

_BATCHES_AHEAD = 4
_BATCHES_AT_ONCE = 2  # One keeps the cores busy while the other is in an op that uses just one.
_PARTS = 9  # Of a span that seems blank, each of which gets a look.


@dataclasses.dataclass
class Request:
    """Segments wanted from one video. `extract` fills in whatever is not known yet."""

    path: str
    spans: Sequence[Span]
    rate: float
    until: float = math.inf  # No second after this is looked at.
    max_frames: int = 0  # For each span. 0 keeps them all.
    length: float | None = None
    cut: bool = False
    features: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)  # By moment.
    to_encode: int = 0
    encoded: int = 0
    error: MediaError | None = None

    def moments(self, span: Span) -> list[int]:
        return sampling.moments(
            self.path, span, self.rate, self.length or 0.0, self.cut, self.max_frames
        )

    def wanted(self) -> Iterator[int]:
        """The moments of every span, with repeats where spans overlap."""
        for span in self.spans:
            try:
                yield from self.moments(span)
            except MediaError:
                continue  # `segment` raises it again, for this span alone.

    def missing(self) -> list[int]:
        return sorted(set(self.wanted()) - self.features.keys())

    def is_complete(self) -> bool:
        return self.length is not None and not self.missing()

    def segment(self, span: Span) -> tuple[list[int], np.ndarray]:
        """The moments of one of the spans, and their float16 features [F, D]."""
        if self.error and self.length is None:
            raise self.error
        moments = self.moments(span)
        if self.error and not all(moment in self.features for moment in moments):
            raise self.error
        return moments, np.stack([self.features[moment] for moment in moments])


class _Frame(NamedTuple):
    """A frame on its way to the encoder. One without an image marks the end of its request."""

    request: Request
    moment: int = 0
    image: np.ndarray | None = None


def _decode(recipe: Preprocessing, requests: Iterable[Request]) -> Iterator[_Frame]:
    for request in requests:
        try:
            if not request.error and not request.is_complete():
                video = decode.open_video(request.path, request.rate, request.until)
                request.length, request.cut = video.length, video.cut
                moments = request.missing()
                request.to_encode = len(moments)
                images = video.images(moments, recipe.scaled, recipe.interpolation)
                for moment, image in zip(moments, images, strict=True):
                    yield _Frame(request, moment, recipe.crop(image))
        except MediaError as error:
            request.error = error
        yield _Frame(request)


def _batches(frames: Iterable[_Frame], size: int) -> Iterator[list[_Frame]]:
    batch: list[_Frame] = []
    images = 0
    for frame in frames:
        batch.append(frame)
        images += frame.image is not None
        # A run of finished requests must not pile up behind a batch that never fills.
        if images in (0, size) or len(batch) >= 4 * size:
            yield batch
            batch, images = [], 0
    yield batch


def _encode(encoder: "Encoder", batch: list[_Frame]) -> np.ndarray:
    images = np.array([frame.image for frame in batch if frame.image is not None])
    return encoder.encode(images).astype(np.float16)


def _store(batch: list[_Frame], features: np.ndarray) -> Iterator[_Frame]:
    vectors = iter(features)
    for frame in batch:
        if frame.image is not None:
            frame.request.features[frame.moment] = next(vectors)
            frame.request.encoded += 1
        yield frame


def _encoded_frames(encoder: "Encoder", requests: Iterable[Request]) -> Iterator[_Frame]:
    """Yields each frame once its request has its features. Few images are held at a time."""
    pending: collections.deque[tuple[list[_Frame], Future[np.ndarray]]] = collections.deque()
    with ThreadPoolExecutor(_BATCHES_AT_ONCE) as pool:
        for batch in _batches(_decode(encoder.preprocessing, requests), encoder.batch_size):
            pending.append((batch, pool.submit(_encode, encoder, batch)))
            while pending and (len(pending) > _BATCHES_AHEAD or pending[0][1].done()):
                oldest, features = pending.popleft()
                yield from _store(oldest, features.result())
        for batch, features in pending:
            yield from _store(batch, features.result())


def extract(
    encoder: "Encoder",
    requests: Iterable[Request],
    on_frame: Callable[[Request], None] = lambda request: None,
) -> Iterator[Request]:
    """Yields each request, in order, as soon as it is done."""
    for frame in _encoded_frames(encoder, requests):
        if frame.image is None:
            yield frame.request
        else:
            on_frame(frame.request)


def segments(encoder: "Encoder", request: Request) -> Iterator[Segment]:
    """Yields each span of one request as soon as it is done, and forgets what no other needs."""
    waiting = collections.deque(request.spans)
    blanks: set[int] = set()
    uses: collections.Counter[int] = collections.Counter()
    for frame in _encoded_frames(encoder, [request]):
        if request.encoded == 1 and not uses:  # The video's length is known from here on.
            uses.update(request.wanted())
        finished = frame.image is None
        if frame.image is not None and blank.is_blank(frame.image):
            blanks.add(frame.moment)
        while waiting and (finished or request.moments(waiting[0])[-1] <= frame.moment):
            moments, features = request.segment(waiting.popleft())
            yield Segment(features.astype(np.float32), moments, blanks.issuperset(moments))
            uses.subtract(moments)
            for moment in moments:
                if not uses[moment]:
                    del request.features[moment]


def look_elsewhere(encoder: "Encoder", request: Request, span: Span) -> Segment | None:
    """The part of a span nearest to its middle that is not blank, if there is one."""
    start, end = span[0], math.inf if span[1] is None else span[1]
    video = decode.open_video(request.path, request.rate, end)
    end = min(end, video.length)
    recipe = encoder.preprocessing
    moments = sampling.middles(start, end, _PARTS)
    images = video.images(moments, recipe.scaled, recipe.interpolation)
    parts = [part for part, image in enumerate(images) if not blank.is_blank(recipe.crop(image))]
    if not parts:
        return None
    part = min(parts, key=lambda part: abs(part - _PARTS // 2))
    step = (end - start) / _PARTS
    shown = (start + part * step, start + (part + 1) * step)
    [segment] = segments(
        encoder, Request(request.path, [shown], request.rate, end, request.max_frames)
    )
    return segment
