"""Strings and videos in, results out: one interface to a run, an export and a server."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from grounded_lm import limits
from grounded_lm.data import alignment
from grounded_lm.errors import UserError
from grounded_lm.serving import backends, packing, results
from grounded_lm.serving import word_times as timing
from grounded_lm.serving.packing import Hypothesis
from grounded_lm.serving.results import BadText as BadText
from grounded_lm.serving.results import Caption as Caption
from grounded_lm.serving.results import Score as Score
from grounded_lm.serving.status import MESSAGES, NO_SCORE, Status
from grounded_lm.serving.word_times import WordTimes
from grounded_lm.text import normalization
from grounded_lm.video.features import VideoReader
from grounded_lm.video.sampling import SECOND, Segment
from grounded_lm.video.spec import FeatureSpec

if TYPE_CHECKING:
    from grounded_lm.data.records import Clip

# A video or feature file, a part of one from `Predictor.reader`, features [F, D], or no video.
Video = str | os.PathLike[str] | Segment | np.ndarray | None

_Job = tuple[list[Hypothesis], np.ndarray]  # What is to be scored on one clip, and its frames.


class Predictor:
    """Scores and captions, in requests of a bounded size. `grounded_lm.load` makes one."""

    def __init__(self, backend: backends.Backend) -> None:
        self.backend = backend
        self.name = backend.name
        self.description = backend.describe()
        self._budget = packing.Budget.for_model(self.description.num_parameters)

    @classmethod
    def from_run(cls, run: Any, search: Any = None) -> "Predictor":
        return cls(backends.RunBackend(run, search))

    @property
    def model(self) -> Any:
        """The run's `keras.Model`."""
        if not isinstance(self.backend, backends.RunBackend):
            raise UserError(f"{self.name} is an export, which holds no Keras model. Load its run.")
        return self.backend.run.model

    @property
    def features(self) -> FeatureSpec | None:
        return self.description.features

    @functools.cached_property
    def reader(self) -> VideoReader:
        if self.features is None:
            raise UserError(f"{self.name} is a text-only model, so it reads no video.")
        return VideoReader(self.features)

    def frames(self, video: Video) -> np.ndarray:
        """Returns the features [F, D] that the model sees. A text-only model sees none."""
        return self.segment(video).frames

    def segment(self, video: Video) -> Segment:
        """The features with their moments. Row i of a bare array is at i / frame_rate."""
        spec = self.features
        if video is None or spec is None:
            return Segment(np.zeros([0, spec.width if spec else 1], np.float32), [])
        if isinstance(video, str | os.PathLike):
            [video] = self.reader.read(os.fspath(video), [(0.0, None)])
        frames = np.asarray(video.frames if isinstance(video, Segment) else video)
        if frames.ndim != 2 or frames.shape[1] != spec.width:
            raise UserError(
                f"{self.name} uses {spec}, so it needs an array of shape "
                f"[frames, {spec.width}], not {list(frames.shape)}."
            )
        if len(frames) > limits.MAX_FRAMES:
            raise UserError(f"a clip has {len(frames):,} frames. Keep to {limits.MAX_FRAMES:,}.")
        if isinstance(video, Segment):
            return video
        moments = [round(row * SECOND / spec.frame_rate) for row in range(len(frames))]
        return Segment(frames, moments)

    def _frames_to_send(self, frames: np.ndarray) -> np.ndarray:
        """Leaves out the frames that the model would skip."""
        most = self.description.max_frames
        if not 0 < most < len(frames):
            return frames
        return frames[alignment.uniform(np.arange(most), np.array(most), np.array(len(frames)))]

    def encode(self, jpegs: Iterable[bytes]) -> np.ndarray:
        """Maps JPEG frames, taken at the model's frame rate, to features [F, D] in the export."""
        if "encode" not in self.description.signatures:
            raise UserError(f"{self.name} has no encoder in it. Export with --with_encoder.")
        rows: list[np.ndarray] = []
        for batch in packing.batches(jpegs, self._budget.rows):
            reply = self.backend.call("encode", images=np.array(batch, object))
            bad = np.flatnonzero(reply["status"])
            if len(bad):
                number = len(rows) + bad[0] + 1
                raise UserError(f"image {number} is not a whole JPEG of a usual size.")
            rows.extend(reply["features"])
        return np.stack(rows) if rows else self.frames(None)

    def score(
        self,
        texts: str | Sequence[str],
        video: Video = None,
        word_times: WordTimes | Sequence[WordTimes] = None,
    ) -> list[Score]:
        """Scores each text, piece by piece, against one video.

        `word_times` has a list for each text: the second of the video at which each word starts.
        For a single string, it is that list.
        """
        times: Any = word_times
        if isinstance(texts, str):
            texts, times = [texts], [times]
        segment = self.segment(video)
        job = self._job(texts, segment, times)
        if times is not None and self.description.aligned:
            for text, own in zip(texts, times, strict=True):
                timing.require_inside(text, own, segment.moments)
        return self._score([job], tokens=True)[0]

    def score_nbest(
        self,
        lists: Iterable[Sequence[str]],
        clips: Iterable[Video],
        tokens: bool = False,
        word_times: Iterable[Sequence[WordTimes] | None] | None = None,
    ) -> list[list[Score]]:
        """Scores each list against its clip. The per-piece fields stay empty unless `tokens`."""
        if word_times is None:
            untimed = zip(lists, clips, strict=True)
            return self._score((self._job(texts, clip, None) for texts, clip in untimed), tokens)
        timed = zip(lists, clips, word_times, strict=True)
        return self._score((self._job(*each) for each in timed), tokens)

    def score_clips(self, clips: Iterable["Clip"], tokens: bool = False) -> list[list[Score]]:
        """Scores the texts of a dataset's clips, each aligned to its frames as in training."""
        return self._score(map(self._stored_job, clips), tokens)

    def _job(self, texts: Sequence[str], video: Video, times: Sequence[WordTimes] | None) -> _Job:
        if isinstance(texts, str):
            raise UserError("score_nbest takes a list of texts for each clip.")
        for text in texts:
            if len(text) > limits.MAX_TEXT_BYTES:
                raise BadText(text, f"it is over {limits.MAX_TEXT_BYTES:,} bytes long")
        if times is not None and len(times) != len(texts):
            raise UserError(f"{len(texts)} texts need as many lists of times, not {len(times)}.")
        segment = self.segment(video)
        if times is None or not self.description.aligned:
            return [Hypothesis(text) for text in texts], segment.frames
        hypotheses = []
        for text, own in zip(texts, times, strict=True):
            hypotheses.append(Hypothesis(text, timing.word_frames(text, own, segment.moments)))
        return hypotheses, segment.frames

    def _stored_job(self, clip: "Clip") -> _Job:
        frames = self.frames(clip.frames if len(clip.frames) else None)
        uses_times = self.description.aligned and len(frames) > 0
        hypotheses = []
        for text, word_frames in zip(clip.texts, clip.word_frames, strict=True):
            timed = uses_times and len(word_frames) > 0
            timed = timed and len(word_frames) == len(normalization.written_word_starts(text))
            hypotheses.append(Hypothesis(text, tuple(word_frames) if timed else ()))
        return hypotheses, frames

    def _score(self, jobs: Iterable[_Job], tokens: bool) -> list[list[Score]]:
        """Only the frames of the request under way are held, however many jobs there are."""
        wanted: list[list[Hypothesis]] = []

        def rows() -> Iterator[packing.Row]:
            for job, (hypotheses, frames) in enumerate(jobs):
                wanted.append(hypotheses)
                yield from self._budget.rows_of(job, hypotheses, self._frames_to_send(frames))

        scores = {}
        for request in self._budget.score_requests(rows()):
            reply = self._send(request, tokens)
            statuses = reply.pop("status")
            for index, row in enumerate(request):
                self._require_ok(statuses[index], [each.text for each in row.hypotheses])
                columns = {name: array[index].tolist() for name, array in reply.items()}
                for slot, hypothesis in enumerate(row.hypotheses):
                    own = {name: column[slot] for name, column in columns.items()}
                    scores[row.job, hypothesis] = results.read_score(hypothesis.text, own, tokens)
        return [[scores[job, each] for each in own] for job, own in enumerate(wanted)]

    def _send(self, rows: Sequence[packing.Row], tokens: bool) -> backends.Arrays:
        version_1 = "score_aligned" not in self.description.signatures
        if any(hypothesis.word_frames for row in rows for hypothesis in row.hypotheses):
            if version_1:
                raise UserError(
                    f"{self.name} was exported by an earlier release, and cannot take the word "
                    "times that these texts have. Export its run again."
                )
            return self.backend.call("score_aligned", **packing.aligned_inputs(rows))
        # Only the tokens tell how many words a version 1 export does not know.
        signature = "score_nbest_tokens" if tokens or version_1 else "score_nbest"
        return self.backend.call(signature, **packing.list_inputs(rows))

    def _require_ok(self, code: int, texts: Sequence[str] = ()) -> None:
        if code == Status.OK:
            return
        if code in (Status.BAD_TEXT, Status.TOO_LONG):
            # A row has one status for all its texts. Alone, the one at fault shows itself.
            for batch in packing.batches(texts, self._budget.rows):
                codes = self.backend.call("score_text", text=backends.strings(batch))["status"]
                for text, own in zip(batch, codes, strict=True):
                    if own != Status.OK:
                        raise BadText(text, MESSAGES[Status(own)])
        raise UserError(f"{self.name} refused a clip: {MESSAGES[Status(code)]}.")

    def require_captioner(self) -> None:
        if "caption" not in self.description.signatures:
            raise UserError(
                f"{self.name} ({self.description.preset}) scores sentences but cannot write them. "
                "Train a captioner, such as --preset=s2vt."
            )

    def caption(self, clips: Iterable[Video]) -> list[list[Caption]]:
        """Returns each clip's captions, best first: at most as many as the beam is wide.

        A blank picture gets one empty caption, because a model would make something up.
        """
        self.require_captioner()
        if isinstance(clips, str | os.PathLike | Segment):
            clips = [clips]
        blank: list[bool] = []

        def pictures() -> Iterator[np.ndarray]:
            for segment in map(self.segment, clips):
                blank.append(segment.blank)
                if not segment.blank:
                    yield self._frames_to_send(segment.frames)

        written = []
        for request in self._budget.caption_requests(pictures()):
            reply = self.backend.call("caption", **packing.frame_inputs(request))
            for index, code in enumerate(reply["status"]):
                self._require_ok(code)
                beams = zip(reply["captions"][index], reply["log_probs"][index], strict=True)
                used = [(text, value) for text, value in beams if value > NO_SCORE / 2]
                written.append([Caption(text.decode(), float(value)) for text, value in used])
        in_order = iter(written)
        return [[Caption("", 0.0)] if is_blank else next(in_order) for is_blank in blank]
