"""A job with no file: the command line of gk-run and gk-submit, and the JDL made from it."""
