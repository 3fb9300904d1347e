"""Train the `smoke` recipe as a Ray job.

ray job submit --working-dir . -- python jobs/smoke.py --run DIR [key=value ...]
"""

from triveni.jobs.cli import train_recipe

if __name__ == "__main__":
    train_recipe("smoke")
