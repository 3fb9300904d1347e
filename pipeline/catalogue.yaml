# Public corpora. `settings` takes the keys of a recipe source, and a split overrides them.
# `languages` maps each language code to the value of {folder}; a split may restrict the codes.

indicvoices:
  root: hf://datasets/ai4bharat/IndicVoices@c96f9088f138cf89d419da7e8e643e1f05c00a87
  languages: &lower_case
    {hi: hindi, mr: marathi, bn: bengali, pa: punjabi, gu: gujarati, or: odia, ur: urdu,
     ta: tamil, te: telugu, kn: kannada, ml: malayalam}
  settings:
    licence: CC-BY-4.0
    markup: indicvoices
    megabytes_per_hour: 61
    # Only the unsanitised columns have glosses.
    columns: {audio: audio_filepath, text: unsanitized_normalized, verbatim: unsanitized_verbatim}
    # The file names of both speakers in a conversation start with the same UUID.
    recording_in: [{column: audio_filepath.path, pattern: '([^_/]+)(?:_[^_/]+)?_chunk_\d+'}]
  splits:
    train: {files: "{folder}/train-*.parquet", loanwords: learn}
    valid: {files: "{folder}/valid-*.parquet"}

kathbath:
  root: hf://datasets/ai4bharat/Kathbath@5b9e92849222026d9141acba4e8434fe816396bf
  languages: *lower_case
  settings:
    licence: CC-BY-4.0 (the card's text says CC0-1.0)
    loanwords: apply
  splits:
    train: &kathbath_hub
      files: "{folder}/train-*.parquet"
      megabytes_per_hour: 103
      columns: {audio: audio_filepath}
      # Test clips give the speaker only in the file name, which may differ from speaker_id.
      speaker_in: [{column: fname, pattern: '-([^-]+)-[^-]+$'}]
    valid: {<<: *kathbath_hub, files: "{folder}/valid-*.parquet"}
    clean-known: {files: "archive://kathbath/clean/test_known/{language}"}
    clean-unknown: {files: "archive://kathbath/clean/test/{language}"}
    noisy-known: {files: "archive://kathbath/noisy/test_known/{language}"}
    noisy-unknown: {files: "archive://kathbath/noisy/test/{language}"}

vaani:
  root: hf://datasets/ARTPARK-IISc/Vaani-transcription-part@418f8f160c6effbb9fd15d3bf54c9d39508e81bc
  languages:
    {hi: Hindi, mr: Marathi, bn: Bengali, pa: Punjabi, gu: Gujarati, or: Odia, ur: Urdu,
     ta: Tamil, te: Telugu, kn: Kannada, ml: Malayalam, en: English}
  settings:
    licence: CC-BY-4.0
    markup: vaani
    megabytes_per_hour: 115
    columns: {text: transcript, speaker: null, duration: null}
    # A file name ends SPEAKER_RECORDING_PICTURE_NUMBER_START_END.wav, where PICTURE is GENERIC,
    # DISTRICT-SPECIFIC or a code such as APATKUM. Otherwise the speaker is its sixth field.
    speaker_in:
      - &vaani_speaker
        column: audio.path
        pattern: '^.*_([^_]+)_[^_]+_(?:[^_\d]+|[^_]*-SPECIFIC)(?:_\d+){3}\.\w+$|IISc_VaaniProject(?:_[^_]+){3}_([^_]+)_'
    recording_in: &vaani_recording
      - {column: audio.path, pattern: '([^/]+)_(?:[^_\d]+|[^_]*-SPECIFIC)(?:_\d+){3}\.\w+$'}
    span_in: {column: audio.path, pattern: '(?:_[^_\d]+|SPECIFIC)_\d+_(\d+)_(\d+)\.\w+$'}
    duration_unit: milliseconds
  splits:
    train: {files: "audio/{folder}/train-*.parquet"}
    validation: {files: "audio/{folder}/validation-*.parquet"}
    test: {files: "audio/{folder}/test-*.parquet"}

vaani_benchmark:
  root: hf://datasets/ARTPARK-IISc/Vaani-Benchmark-V1.0@d742f1cca7111ac5e9890bffbc91e6df79517627
  languages: {hi: hi}
  settings:
    corpus: vaani
    licence: CC-BY-4.0
    markup: vaani
    columns:
      {text: transcription_v1, alternatives: [transcription_v2, transcription_v3], speaker: null}
    # speakerID is a prefix followed by the speaker id in Vaani's file names.
    speaker_in: [{column: speakerID, pattern: '([^_]+)$'}, *vaani_speaker]
    recording_in: *vaani_recording
  splits:
    test: {files: "data/test-*.parquet"}

librispeech:
  root: hf://datasets/openslr/librispeech_asr@71cacbfb7e2354c4226d01e70d77d5fca3d04ba1
  languages: {en: en}
  settings:
    licence: CC-BY-4.0
    megabytes_per_hour: 63
    columns: {recording: chapter_id, duration: null}
  splits:
    train: {files: ["other/train.500/*.parquet", "clean/train.360/*.parquet"]}
    train-clean-100: {files: "clean/train.100/*.parquet"}
    train-clean-360: {files: "clean/train.360/*.parquet"}
    train-other-500: {files: "other/train.500/*.parquet"}
    test-clean: {files: "clean/test/*.parquet"}
    test-other: {files: "other/test/*.parquet"}

peoples_speech:
  root: hf://datasets/MLCommons/peoples_speech@f10597c5d3d3a63f8b6827701297c3afdf178272
  languages: {en: en}
  settings:
    licence: CC-BY-2.0 to CC-BY-4.0, by item
    megabytes_per_hour: 66
    columns: {speaker: null, duration: duration_ms}
    duration_unit: milliseconds
    recording_in: [{column: id, pattern: '^(.+?)_SLASH_'}]
  splits:
    train: {files: "clean/train-*.parquet"}

voxpopuli:
  root: hf://datasets/facebook/voxpopuli@42f01879c780b4a2e90ec0b4f616c2ece526e4f1
  languages: {en: en}
  settings:
    licence: CC0-1.0
    megabytes_per_hour: 182
    columns: {text: raw_text, duration: null}
  splits:
    train: {files: "en/train-*.parquet", where: {is_gold_transcript: true}}
    validation: {files: "en/validation-*.parquet"}
    test: {files: "en/test-*.parquet"}
    accented: {files: "en_accented/test-*.parquet"}

fleurs:
  root: hf://datasets/google/fleurs@70bb2e84b976b7e960aa89f1c648e09c59f894dd
  languages:
    {hi: hi_in, mr: mr_in, bn: bn_in, pa: pa_in, gu: gu_in, or: or_in, ur: ur_pk,
     ta: ta_in, te: te_in, kn: kn_in, ml: ml_in, en: en_us}
  settings:
    licence: CC-BY-4.0
    columns: {text: raw_transcription, speaker: null, duration: num_samples}
    duration_unit: samples
  splits:
    train: {files: "parquet-data/{folder}/train-*.parquet"}
    dev: {files: "parquet-data/{folder}/validation-*.parquet"}
    test: {files: "parquet-data/{folder}/test-*.parquet"}

shrutilipi:
  root: hf://datasets/ai4bharat/Shrutilipi@f4beb2f2cfaeae5a8fc28808f85165fec1cb19b3
  languages: *lower_case
  settings:
    licence: CC-BY-4.0
    markup: tags
    columns: {audio: audio_filepath, speaker: null}
    recording_in: [{column: audio_filepath.path, pattern: '([^/]+)_chunk_\d+'}]
  splits:
    train: {files: "{folder}/train-*.parquet", languages: [hi, mr, bn, pa, gu, or, ta, te, kn, ml]}

svarah:
  root: hf://datasets/ai4bharat/Svarah@ebbf7777fe771490696a3f7b007097606fa8c924
  languages: {en: en}
  settings:
    licence: CC-BY-4.0
    markup: tags
    columns: {audio: audio_filepath, speaker: null}
    recording_in: [{column: audio_filepath.path, pattern: '(\d+_f\d+)_chunk_\d+'}]
  splits:
    test: {files: "data/test-*.parquet"}

lahaja:
  root: hf://datasets/ai4bharat/Lahaja@d4ffd2ecbdd933e37c917ddcf620eef159ceb3a7
  languages: {hi: hi}
  settings:
    licence: CC-BY-4.0 (tagged MIT)
    markup: tags
    columns: {audio: audio_filepath, speaker: sp_id}
  splits:
    test: {files: "data/test-*.parquet"}

indiccontext:
  root: hf://datasets/ai4bharat/IndicContextEval@d9c03758652771b6ac9dc98d06a5ba6e15c6bd5a
  languages:
    {hi: Hindi, mr: Marathi, bn: Bengali, gu: Gujarati, or: Odia, ur: Urdu, te: Telugu,
     ml: Malayalam}
  settings:
    licence: CC-BY-4.0
    markup: indiccontext
    columns: {text: reference_text}
  splits:
    test: {files: "data/{folder}-*.parquet"}
    code-mixed: {files: "data/{folder}-*.parquet", where: {code_mixing: true}}

mucs:
  languages: {hi: hi, bn: bn}
  settings:
    licence: CC-BY-SA-4.0
    columns: {recording: recording}
  splits:
    train: {files: "archive://mucs/train/{language}"}
    test: {files: "archive://mucs/test/{language}"}
    blind: {files: "archive://mucs/blind/{language}"}

mucs_hindi:
  languages: {hi: hi}
  settings:
    corpus: vistaar  # Shared with Vistaar's MUCS set, so that its speakers are excluded here.
    licence: Microsoft Research open data licence
    columns: {recording: recording}
  splits:
    train: {files: "archive://mucs_hindi/train/hi"}
    test: {files: "archive://mucs_hindi/test/hi"}

gramvaani:
  languages: {hi: hi}
  settings:
    licence: academic use only
    markup: tags
    columns: {recording: recording}
  splits:
    train: {files: "archive://gramvaani/train/hi"}
    dev: {files: "archive://gramvaani/dev/hi"}
    test: {files: "archive://gramvaani/test/hi"}

# Vistaar repackages other corpora's test sets, so each split uses its original corpus's ids.
vistaar:
  languages: {hi: hi}
  settings:
    columns: {recording: recording}
  splits:
    kathbath: &vistaar_kathbath
      files: "archive://vistaar/kathbath/hi"
      corpus: kathbath
      licence: CC-BY-4.0
      loanwords: apply
    kathbath_noisy: {<<: *vistaar_kathbath, files: "archive://vistaar/kathbath_noisy/hi"}
    commonvoice: {files: "archive://vistaar/commonvoice/hi", corpus: commonvoice, licence: CC0-1.0}
    fleurs: {files: "archive://vistaar/fleurs/hi", corpus: fleurs, licence: CC-BY-4.0}
    indictts: {files: "archive://vistaar/indictts/hi", corpus: indictts, licence: IIT Madras's own}
    mucs: {files: "archive://vistaar/mucs/hi", licence: that of its origin in MUCS 2021}
    gramvaani:
      {files: "archive://vistaar/gramvaani/hi", corpus: gramvaani, licence: academic use only}
