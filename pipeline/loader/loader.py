"""The configuration that determines a run's batches, and factories for the loader's components."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triveni.pipeline.batch import FRAME_RATE
from triveni.pipeline.loader.mixture import compute_sampling_probabilities
from triveni.pipeline.loader.planner import Planner, StreamSpec
from triveni.pipeline.loader.prefetcher import LoaderWorkers, StreamPrefetcher
from triveni.pipeline.loader.steering import SteeringLog
from triveni.pipeline.loader.stream import Stream
from triveni.pipeline.prep.directory import Pins, PrepDirectory, Summary
from triveni.pipeline.prep.exclusion import Exclusion
from triveni.pipeline.settings import CorpusSettings, StreamSource
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.row_decoder import BlockDecoder
from triveni.pipeline.text.labels import LabelEncoder
from triveni.pipeline.text.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Loader:
    """A picklable description of a prepared run's data, from which any process builds its parts."""

    corpus: CorpusSettings
    step_count: int
    packs_per_step: int
    prep_directory: PrepDirectory
    pinned_shards: Pins
    cache: RangeCache
    block_rows: int
    steering: SteeringLog | None

    @property
    def total_audio_seconds(self) -> float:
        return self.step_count * self.packs_per_step * self.corpus.data.pack_frames / FRAME_RATE

    def compute_stream_specs(self) -> dict[str, StreamSpec]:
        """Return each stream's sampling probability, row count and duration, by name."""
        statistics = self.prep_directory.load_record(Summary).streams
        corpus = self.corpus
        probabilities = compute_sampling_probabilities(
            corpus.streams, statistics, corpus.mixture, self.total_audio_seconds
        )
        return {n: StreamSpec(probabilities[n], s.rows, s.seconds) for n, s in statistics.items()}

    def get_active_sources(self) -> dict[str, StreamSource]:
        """Return the streams with a nonzero sampling probability, by name."""
        specs = self.compute_stream_specs()
        return {s.name: s for s in self.corpus.streams if specs[s.name].probability}

    def create_streams(self, sources: Sequence[StreamSource]) -> dict[str, Stream]:
        """Open a `Stream` for each of `sources`, by name."""
        prep, shards, seed = self.prep_directory, self.pinned_shards.streams, self.corpus.seed
        vocabulary = Vocabulary(prep.read_tokenizers())
        encoder = LabelEncoder(vocabulary, prep.load_record(Summary).languages)
        return {
            s.name: Stream(s, shards[s.name], prep.get_rows_file(s), encoder, self.cache, seed)
            for s in sources
        }

    def create_decoder(self) -> BlockDecoder:
        """Create the block decoder, with the run's held-out audio ids and decoder version."""
        corpus = self.corpus
        held_out = np.sort(np.array(self.prep_directory.load_record(Exclusion).audio_ids, bytes))
        version = self.prep_directory.load_record(Summary).decoder_version
        return BlockDecoder(corpus.data, held_out, self.cache, corpus.augment, corpus.seed, version)

    def create_planner(self, workers: LoaderWorkers) -> Planner:
        """Create a planner that reads and decodes through `workers`."""
        prefetcher = StreamPrefetcher(workers, self.block_rows)
        specs, data, seed = self.compute_stream_specs(), self.corpus.data, self.corpus.seed
        return Planner(prefetcher, specs, data, self.packs_per_step, seed, self.steering)
