"""Turn trained models into results: scores, statistics, the ensemble and tables.

`publish.py` writes the results of one run. `all_runs.py` ranks several runs together.
"""
