#!/bin/bash
set -e
exec > >(tee run.log) 2>&1
echo started
echo "a warning" >&2
