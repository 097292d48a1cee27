"""Reading users' tables, parsing targets, splitting, and writing tables back."""
