#!/usr/bin/env python3
import csv
import json
import logging

logging.basicConfig(filename="analysis.log", level=logging.INFO)
with open("table.csv", newline="") as table, open("rows.json", "w") as rows:
    json.dump(list(csv.DictReader(table)), rows)
logging.info("converted")
