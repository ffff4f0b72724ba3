#!/bin/bash
set -e
PATH=$PWD/tools:$PATH
count-lines numbers.txt > count.txt
