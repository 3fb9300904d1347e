"""The training rows and dev clips of one language's probes, read from a prepared run."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from triveni.errors import InputError
from triveni.pipeline.augment_settings import AugmentSettings
from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.pipeline.loader.loader import Loader
from triveni.pipeline.prep.clips import Clip, read_clip_metadata, read_clips
from triveni.pipeline.prep.directory import Summary
from triveni.pipeline.settings import StreamSource
from triveni.pipeline.shards.rows import DroppedRow
from triveni.pipeline.text.scripts import NON_SPEECH, get_script
from triveni.pipeline.text.vocabulary import Vocabulary, count_words, train_tokenizer
from triveni.storage.store import Store


def group_speech_streams(loader: Loader) -> dict[str, list[StreamSource]]:
    """Group speech streams by language, omitting code-mixed streams, which duplicate other rows."""
    streams: dict[str, list[StreamSource]] = {}
    for stream in loader.get_active_sources().values():
        if stream.language != NON_SPEECH and not stream.code_mixed_only:
            streams.setdefault(stream.language, []).append(stream)
    return streams


@dataclass
class ProbeDataset:
    """The probe data of one language. Texts stay in memory; audio is reread for each encoder."""

    loader: Loader
    language: str
    max_hours: float
    training_texts: list[str] = field(init=False, default_factory=list)
    training_audio_seconds: float = field(init=False, default=0)
    drop_counts: Counter[str] = field(init=False, default_factory=Counter)
    dev_clips: list[Clip] = field(init=False)

    def __post_init__(self) -> None:
        self.dev_clips = [clip for f in self._list_dev_files() for clip in read_clip_metadata(f)]
        if not self.dev_clips:
            raise InputError(
                f"There are no dev clips in {self.language} to score its probes on. Raise "
                "dev.min_hours, or give it more speakers."
            )
        for row in self._read_training_rows():
            if isinstance(row, DroppedRow):
                self.drop_counts[row.reason] += 1
            else:
                self.training_texts.append(row[0])
                self.training_audio_seconds += len(row[1]) / SAMPLE_RATE

    def read_training_audio(self) -> Iterator[Samples]:
        """Yield the samples of each training row, in the order of `training_texts`."""
        return (row[1] for row in self._read_training_rows() if not isinstance(row, DroppedRow))

    def read_dev_audio(self) -> Iterator[Samples]:
        """Yield the samples of each clip of `dev_clips`."""
        return (clip.samples for clip in read_clips(self._list_dev_files()))

    def train_vocabulary(self, vocabulary_size: int) -> Vocabulary:
        """Train subwords for the language's script, and characters for others (as in loanwords)."""
        words = count_words(self.training_texts)
        sizes = {script: len(get_script(script).alphabet) + 1 for script in words}
        sizes[self.loader.corpus.known_languages[self.language].script] = vocabulary_size
        return Vocabulary({s: train_tokenizer(s, words.get(s, {}), n) for s, n in sizes.items()})

    def _list_dev_files(self) -> list[Store]:
        prep = self.loader.prep_directory
        files = prep.get_clip_files(prep.load_record(Summary).dev)
        return [f for f in files if any(c.language == self.language for c in read_clip_metadata(f))]

    def _read_training_rows(self) -> Iterator[tuple[str, Samples] | DroppedRow]:
        """Decode the same fraction of each stream as in training, but without augmentation."""
        loader, sources = self.loader, group_speech_streams(self.loader)[self.language]
        specs, streams = loader.compute_stream_specs(), loader.create_streams(sources)
        decoder = replace(loader.create_decoder(), augment_settings=AugmentSettings())
        vocabulary = Vocabulary(loader.prep_directory.read_tokenizers())
        fraction = min(3600 * self.max_hours / sum(specs[s.name].duration_s for s in sources), 1)
        for source in sources:
            row_count = max(round(fraction * specs[source.name].row_count), 1)
            for start in range(0, row_count, loader.block_rows):
                block_size = min(loader.block_rows, row_count - start)
                rows, clips = decoder(source, streams[source.name].read_block(start, block_size))
                for row in rows:
                    if isinstance(row, DroppedRow):
                        yield row
                    else:
                        utterance, samples = clips[row.clip_index]
                        yield vocabulary.decode_ids(utterance.labels.pieces), samples
