"""This package checks the ids, times and features that a program passes, and encodes them.

An *exercise* is what a student is asked: one or more skills, and perhaps an item. It is either a
*response*, which has been answered, or a *candidate*, whose answer is to be predicted.
"""
