"""Pictures of shapes, and the report on a dataset."""
