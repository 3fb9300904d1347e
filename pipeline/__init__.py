"""The data pipeline, from Parquet bytes to packs of audio and labels. It never imports torch."""

if __name__ != "triveni.pipeline":  # A second name would duplicate every class.
    raise ImportError(f"Import triveni.pipeline, not {__name__}.")
