"""Works out what a candidate passes to load_inline, without executing it.

It interprets the syntax tree over plain data. Nothing is imported, opened or called on the candidate's behalf except
the pure functions listed in `library`; everything else yields `Unknown`. Steps and sizes are bounded.
"""
