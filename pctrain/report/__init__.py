"""What people read: progress, tables, figures, and files of vectors."""
