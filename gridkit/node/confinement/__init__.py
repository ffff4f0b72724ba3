"""Keeping the programs of a remote job from the files of the site and of other workunits."""
