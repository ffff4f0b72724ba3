"""The pipeline: submit, feed, dispatch, collect, and what users ask of it."""
