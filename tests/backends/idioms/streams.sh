#!/bin/bash
set -e
cat
printf 'binary \0\377 and no line end'
echo "a warning" >&2
