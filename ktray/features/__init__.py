"""The history features turn what a student did before each response into numbers.

`definitions` defines each feature by name, and is the only file that a further feature changes.
`featurizer` computes the features, both for whole histories and one response at a time.
"""
