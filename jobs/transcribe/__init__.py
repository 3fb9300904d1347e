"""Input discovery, output formats and output files for `triveni transcribe`."""
