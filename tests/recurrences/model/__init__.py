"""Works out any recurrence from its text, a cell at a time, in Python's numbers.

It imports nothing of semigemm, and finds no order: a cell is made when another needs it.

| Module | Job |
|---|---|
| `pieces` | Reads the text, with Python's own parser. |
| `ranges` | Finds each array's shape, and the cells that each piece covers. |
| `terms` | Gives an expression its value. |
| `tables` | Makes the cells. |
| `traced` | A number that knows its slopes and its derivation. |
"""
