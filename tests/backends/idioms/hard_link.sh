#!/bin/bash
set -e
ln notes.txt linked.txt
echo "through the link" >> linked.txt
