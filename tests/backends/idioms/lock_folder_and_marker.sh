#!/bin/bash
set -e
mkdir lock
test ! -e .done
echo finished > .done
rmdir lock
