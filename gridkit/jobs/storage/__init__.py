"""The attributes of a job that name files on storage elements."""
