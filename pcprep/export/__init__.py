"""A dataset's points in the layouts that other tools read."""
