"""Atomic files on disks and object stores."""
