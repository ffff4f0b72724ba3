#!/bin/bash
set -e
find samples -type f -print0 | sort -z | xargs -0 md5sum > sums.txt
find samples -type d | sort
