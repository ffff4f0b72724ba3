#!/bin/bash
set -e
tar -cf packed.tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner samples notes.txt
tar -tf packed.tar
