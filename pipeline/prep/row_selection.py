"""Select a stream's training rows, and record the drop reason of every other row."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from triveni.pipeline.prep.directory import Lexicon, PrepDirectory
from triveni.pipeline.prep.exclusion import Exclusion, LeakageFilter
from triveni.pipeline.prep.row_statistics import NOT_CODE_MIXED, RowStatistics
from triveni.pipeline.prep.shard_index import IndexedShard
from triveni.pipeline.prep.split_keys import is_speaker_key
from triveni.pipeline.settings import StreamSource
from triveni.pipeline.text.transcript import (
    NO_NATIVE_FORM,
    is_code_mixed,
    is_native_script,
    rewrite_loanwords,
)
from triveni.pipeline.text.vocabulary import count_words
from triveni.storage.store import to_jsonl_line

SELECTED_ROW_SCHEMA = pa.schema(
    {
        "shard": pa.int32(),
        "group": pa.int32(),
        "row": pa.int32(),
        "number": pa.int64(),
        "text": pa.string(),
        "native": pa.string(),  # Null unless the row trains a native output.
        "is_held_out_text": pa.bool_(),  # Another speaker's reading of a held-out transcript.
    }
)

WordCounts = dict[str, Counter[str]]


def select_rows(
    stream: StreamSource,
    shards: Sequence[IndexedShard],
    prep_directory: PrepDirectory,
    has_native_labels: bool,
) -> tuple[RowStatistics, WordCounts]:
    """Write the selected rows, with one row group per source row group that has a usable row.

    Returns:
        The row statistics, and by script the word counts of every text that trains an output.
    """
    is_native_only = has_native_labels and stream.native_only
    leakage_filter = LeakageFilter(prep_directory.load_record(Exclusion))
    lexicon = prep_directory.load_record(Lexicon).get_spellings(stream)
    statistics, drops, keys = RowStatistics(), Counter[str](), set[str]()
    words: WordCounts = defaultdict(Counter)
    with (
        prep_directory.get_rows_file(stream).open_atomic_writer() as output,
        pq.ParquetWriter(output, SELECTED_ROW_SCHEMA) as writer,
        prep_directory.get_dropped_rows_file(stream).open_atomic_writer() as drop_log,
    ):
        for shard_index, indexed in enumerate(shards):
            selected, texts = [], []
            for row_index, entry in enumerate(indexed.read_rows()):
                text, row_reason = rewrite_loanwords(entry.text, lexicon), entry.reason
                has_native = has_native_labels and is_native_script(entry.native, stream.language)
                if is_native_only and not has_native:
                    row_reason = row_reason or NO_NATIVE_FORM
                if stream.code_mixed_only and text and not is_code_mixed(text, stream.language):
                    row_reason = NOT_CODE_MIXED
                statistics.seconds_before += 0 if row_reason else entry.seconds
                variants = entry.text, entry.native, text
                duration_s = entry.known_duration_s
                leak_reason = leakage_filter.get_drop_reason(entry.keys, variants, duration_s)
                if reason := leak_reason or row_reason:
                    drops[reason] += 1
                    record = {"shard": indexed.shard.name, "row": row_index, "reason": reason}
                    drop_log.write(to_jsonl_line(record))
                    continue
                is_held_out_text = leakage_filter.is_held_out_text(*variants)
                overrides = {
                    "shard": shard_index,
                    "number": row_index,
                    "text": text,
                    "native": entry.native if has_native else None,
                    "is_held_out_text": is_held_out_text,
                }
                selected.append(entry._asdict() | overrides)
                if not is_held_out_text:
                    if not is_native_only:
                        texts.append(text)
                    if has_native:
                        texts.append(entry.native)
                keys.update(entry.keys)
                statistics.rows += 1
                statistics.model_labelled_rows += entry.is_model_labelled
                statistics.seconds += entry.seconds
                statistics.estimated |= entry.estimated
                statistics.unknown_speaker_rows += not is_speaker_key(entry.keys[0])
            for group, rows in itertools.groupby(selected, key=lambda row: row["group"]):
                table = pa.Table.from_pylist(list(rows), SELECTED_ROW_SCHEMA)
                writer.write_table(table, row_group_size=len(table))
                statistics.download_bytes += indexed.group_audio_bytes[group]
            for script, counts in count_words(texts).items():
                words[script].update(counts)
    prep_directory.save_trained_keys(stream.file_stem, keys)
    statistics.drops = dict(drops)
    return statistics, dict(words)
