"""Cleaning turns a log's rows, as they were stored, into one sorted row for each response.

`steps.clean` runs the steps in order. Each step changes a `log.Log` in place.
"""
