"""The gradient of a graph of statements, as more statements.

`splitting` and `stages` cut each statement into stages that have a rule; `rules` turns a stage into the
contractions of its backward pass; and `chain` joins those by the chain rule. The manual's page on gradients
says what each of the other modules adds.
"""
