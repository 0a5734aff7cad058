"""What a run keeps on disk, what makes it the same run, and how older formats open."""
