"""Train the `full_adapted` recipe as a Ray job.

ray job submit --working-dir . -- python jobs/full_adapted.py --run DIR [key=value ...]
"""

from triveni.jobs.cli import train_recipe

if __name__ == "__main__":
    train_recipe("full_adapted")
