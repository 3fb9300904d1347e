"""Transcribe a corpus as a Ray job.

ray job submit --working-dir . -- python jobs/label.py SOURCE --model MODEL --out DIR
"""

import sys

from triveni.jobs.cli import main

if __name__ == "__main__":
    main(["label", *sys.argv[1:]])
