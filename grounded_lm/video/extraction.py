"""Videos to features: decoding overlaps encoding, and a batch may span several videos."""

import collections
import concurrent.futures
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from grounded_lm.errors import MediaError
from grounded_lm.video import decode, sampling
from grounded_lm.video.encoders import Encoder
from grounded_lm.video.sampling import Span

_BATCHES_AHEAD = 4


@dataclasses.dataclass
class Request:
    """Segments wanted from one video. `extract` fills in whatever is not known yet."""

    path: str
    spans: Sequence[Span]
    rate: float
    until: float = math.inf  # No second after this is looked at.
    length: float | None = None
    cut: bool = False
    features: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)  # By moment.
    to_encode: int = 0
    encoded: int = 0
    error: MediaError | None = None

    def _moments(self, span: Span) -> list[int]:
        return sampling.moments(self.path, span, self.rate, self.length or 0.0, self.cut)

    def missing(self) -> list[int]:
        wanted: set[int] = set()
        for span in self.spans:
            try:
                wanted.update(self._moments(span))
            except MediaError:
                continue  # `segment` raises it again, for this span alone.
        return sorted(wanted - self.features.keys())

    def is_complete(self) -> bool:
        return self.length is not None and not self.missing()

    def segment(self, span: Span) -> tuple[list[int], np.ndarray]:
        """The moments of one of the spans, and their float16 features [F, D]."""
        if self.error and self.length is None:
            raise self.error
        moments = self._moments(span)
        if self.error and not all(moment in self.features for moment in moments):
            raise self.error
        return moments, np.stack([self.features[moment] for moment in moments])


# A frame to encode. One without an image marks the end of its request.
_Item = tuple[Request, int, np.ndarray | None]


def _decode(encoder: Encoder, requests: Iterable[Request]) -> Iterator[_Item]:
    recipe = encoder.preprocessing
    for request in requests:
        try:
            if not request.error and not request.is_complete():
                video = decode.Video(request.path, request.until)
                request.length, request.cut = video.timeline.length, video.timeline.cut
                moments = request.missing()
                request.to_encode = len(moments)
                images = video.images(moments, recipe.resize, recipe.interpolation)
                for moment, image in zip(moments, images, strict=True):
                    yield request, moment, recipe.crop(image)
        except MediaError as error:
            request.error = error
        yield request, 0, None


def _batches(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    batch: list[_Item] = []
    images = 0
    for item in items:
        batch.append(item)
        images += item[2] is not None
        # A run of finished requests must not pile up behind a batch that never fills.
        if images in (0, size) or len(batch) >= 4 * size:
            yield batch
            batch, images = [], 0
    yield batch


def extract(
    encoder: Encoder,
    requests: Iterable[Request],
    on_frame: Callable[[Request], None] = lambda request: None,
) -> Iterator[Request]:
    """Yields each request, in order, as soon as it is done. Few images are held at a time."""

    def encode(batch: list[_Item]) -> list[Request]:
        images = [image for _, _, image in batch if image is not None]
        vectors = iter(encoder.encode(np.stack(images)).astype(np.float16) if images else ())
        for request, moment, image in batch:
            if image is not None:
                request.features[moment] = next(vectors)
                request.encoded += 1
                on_frame(request)
        return [request for request, _, image in batch if image is None]

    pending: collections.deque[concurrent.futures.Future[list[Request]]] = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for batch in _batches(_decode(encoder, requests), encoder.batch_size):
            pending.append(pool.submit(encode, batch))
            while pending and (len(pending) > _BATCHES_AHEAD or pending[0].done()):
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
