"""A job's input data, and the storage that is close to each CE."""
