"""Reading every dialect of job file into one job record, and the workunits that it yields."""
